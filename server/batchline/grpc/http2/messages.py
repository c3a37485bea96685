"""gRPC's messages within a stream's bytes: a flag for compression, a length, and the payload."""

import struct
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from batchline.grpc.table import Payload
from batchline.offload import in_thread
from batchline_protos.codecs.compression import inflate
from batchline_protos.errors import InvalidInputError, TooLargeError

PREFIX = struct.Struct(">BI")
_SMALL_BYTES = 1 << 10
_ALIGNMENT = 16
_MAX_INFLATED_ON_LOOP = 256 << 10
# One thread, so that only one message at a time swells towards the limit.
_INFLATER = ThreadPoolExecutor(1, "batchline-inflate")


class MessageReader:
    """Keeps what arrives as it came, and joins a message only once it is whole."""

    __slots__ = ("_chunks", "_length", "_max_bytes", "is_compressed", "nbytes")

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._chunks: deque[Payload] = deque()
        self._length: int | None = None
        self.nbytes = 0
        self.is_compressed = False
        """Of the message that was taken last."""

    @property
    def is_empty(self) -> bool:
        return not self.nbytes and self._length is None

    def feed(self, chunks: list[bytes]) -> None:
        nbytes = sum(map(len, chunks))
        self.nbytes += nbytes
        if nbytes >= _SMALL_BYTES * len(chunks):
            self._chunks += chunks
        else:
            # Tiny chunks would take far more memory than they are counted for.
            last = [self._chunks.pop()] if self._chunks and len(self._chunks[-1]) < _SMALL_BYTES else []
            self._chunks.append(b"".join([*last, *chunks]))

    def take(self) -> Payload | None:
        """None until the next message is whole. One that is too large is refused from its prefix."""
        if self._length is None:
            if self.nbytes < PREFIX.size:
                return None
            flag, length = PREFIX.unpack(b"".join(self._cut(PREFIX.size)))
            if flag > 1:
                raise InvalidInputError(f"expected a message's first byte to be 0 or 1, got {flag}")
            if length > self._max_bytes:
                raise TooLargeError(
                    f"the message has {length} bytes, and the limit is {self._max_bytes} "
                    "(--max-request-bytes)"
                )
            self._length, self.is_compressed = length, bool(flag)
        if self.nbytes < self._length:
            return None
        length, self._length = self._length, None
        if length < _SMALL_BYTES:
            return b"".join(self._cut(length))
        # A raw tensor ends its message, so with the end aligned it can be used where it lies.
        padding = -length % _ALIGNMENT
        return memoryview(b"".join([bytes(padding), *self._cut(length)]))[padding:]

    def _cut(self, nbytes: int) -> list[Payload]:
        self.nbytes -= nbytes
        if not self.nbytes:
            everything = list(self._chunks)
            self._chunks.clear()
            return everything
        pieces = []
        while nbytes > 0:
            pieces.append(self._chunks.popleft())
            nbytes -= len(pieces[-1])
        if nbytes:
            last = memoryview(pieces[-1])
            pieces[-1] = last[:nbytes]
            self._chunks.appendleft(last[nbytes:])
        return pieces


async def inflated(payload: Payload, coding: str, max_bytes: int) -> bytes:
    """What turns out to be large is inflated off the loop."""
    if coding == "identity":
        raise InvalidInputError("the message is marked as compressed, but the call has no grpc-encoding")
    if len(payload) <= _MAX_INFLATED_ON_LOOP < max_bytes:
        with suppress(TooLargeError):
            return inflate(bytes(payload), coding, _MAX_INFLATED_ON_LOOP)
    return await in_thread(_INFLATER, lambda: inflate(bytes(payload), coding, max_bytes))
