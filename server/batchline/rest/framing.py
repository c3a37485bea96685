"""What a request's head says of its body, and a buffer that gathers such a body."""

import io
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from batchline.dialects.amdinfer.callers import HTTP_AGENT
from batchline_protos.codecs.effort import MAX_QUICK_BYTES
from batchline_protos.codecs.rest_request import has_slow_binary_data
from batchline_protos.errors import BatchlineError, InvalidInputError, TooLargeError, shown

Body: TypeAlias = bytes | memoryview

JSON_LENGTH = b"inference-header-content-length"
_ALIGNMENT = 16


class Framing(Struct, frozen=True, gc=False):
    """May be shared by many requests, and so is never changed."""

    headers: Mapping[bytes, bytes]
    """Names are in lower case."""
    query: bytes
    from_amdinfer: bool
    coding: str
    json_length: int | None
    """Set if binary tensors follow the JSON."""
    fault: tuple[type[BatchlineError], str] | None
    """Why the body can't be read."""
    is_small: bool
    """The body can be read at once, on the event loop, whatever it holds."""

    def is_quick_to_read(self, body: Body) -> bool:
        """A large one is too if it is nearly all binary tensors that need no splitting."""
        if self.fault or self.coding or self.json_length is None or self.json_length > MAX_QUICK_BYTES:
            return False
        return not (self.json_length and has_slow_binary_data(body[: self.json_length]))


def framing_of(
    headers: Mapping[bytes, bytes], query: bytes, length: int, max_bytes: int, *, takes_binary_tensors: bool
) -> Framing:
    fault: tuple[type[BatchlineError], str] | None = None
    json_length, declared = None, headers.get(JSON_LENGTH) if takes_binary_tensors else None
    if length > max_bytes:
        fault = TooLargeError, f"the body is over the limit of {max_bytes} bytes (--max-request-bytes)"
    elif declared is not None and declared.strip().isdigit() and len(declared) < 20:
        json_length = int(declared)
    elif declared is not None:
        came = shown(declared.decode("latin-1"))
        fault = (
            InvalidInputError,
            f"expected Inference-Header-Content-Length to be a number of bytes, got {came}",
        )
    coding = headers.get(b"content-encoding", b"").decode("latin-1")
    is_small = not (fault or coding) and length <= MAX_QUICK_BYTES
    from_amdinfer = headers.get(b"user-agent") == HTTP_AGENT
    return Framing(headers, query, from_amdinfer, coding, json_length, fault, is_small)


class BodyBuffer(io.BytesIO):
    """Copies each chunk once, to where the first binary tensor is aligned and so can be used in place."""

    def __init__(self, framing: Framing) -> None:
        self._padding = 0 if framing.coding else -(framing.json_length or 0) % _ALIGNMENT
        super().__init__()
        self.write(bytes(self._padding))

    def body(self) -> Body:
        return memoryview(self.getvalue())[self._padding :] if self._padding else self.getvalue()
