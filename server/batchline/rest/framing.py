"""What a request's headers say of its body, and a buffer that gathers such a body."""

import io
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from batchline.dialects.amdinfer.callers import HTTP_AGENT
from batchline_protos.errors import BatchlineError, InvalidInputError, TooLargeError, shown

Body: TypeAlias = bytes | memoryview

JSON_LENGTH = b"inference-header-content-length"
MAX_TEXT_ON_LOOP = 128 << 10
"""Numbers of this many bytes take 0.3 ms to read or write, and the slowest kind of JSON takes under 10."""
_ALIGNMENT = 16


class Framing(Struct, frozen=True, gc=False):
    """May be shared by many requests, and so is never changed."""

    headers: Mapping[bytes, bytes]
    """Names are in lower case."""
    from_amdinfer: bool
    coding: str
    json_length: int | None
    """Set if binary tensors follow the JSON."""
    fault: tuple[type[BatchlineError], str] | None
    """Why the body can't be read."""
    is_light: bool
    """The body can be read at once, on the event loop."""


def framing_of(headers: Mapping[bytes, bytes], length: int, max_bytes: int) -> Framing:
    fault: tuple[type[BatchlineError], str] | None = None
    json_length, declared = None, headers.get(JSON_LENGTH)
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
    is_light = not (fault or coding) and (length if json_length is None else json_length) <= MAX_TEXT_ON_LOOP
    return Framing(headers, headers.get(b"user-agent") == HTTP_AGENT, coding, json_length, fault, is_light)


class BodyBuffer(io.BytesIO):
    """Copies each chunk once, to where the first binary tensor is aligned and so can be used in place."""

    def __init__(self, framing: Framing) -> None:
        self._padding = 0 if framing.coding else -(framing.json_length or 0) % _ALIGNMENT
        super().__init__()
        self.write(bytes(self._padding))

    def body(self) -> Body:
        return memoryview(self.getvalue())[self._padding :] if self._padding else self.getvalue()
