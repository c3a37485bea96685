"""The raw layout of HTTP binary tensors and gRPC raw contents: little-endian, row-major, unpadded."""

import io
import struct
from contextlib import suppress
from functools import lru_cache

import numpy as np

from batchline_protos.codecs.elements import element_count, narrowed, shaped
from batchline_protos.datatypes import DATATYPES, Array, DType, Shape
from batchline_protos.errors import InvalidInputError

_LENGTH = struct.Struct("<I")
_LEAST_VIEWED_BYTES = 16 << 10


class RawReader:
    """Reads tensors of one datatype and shape. What depends only on those is worked out once."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self._dtype = dtype
        self._shape = shape
        self._count = element_count(shape)
        self._nbytes = self._count * dtype.itemsize
        self._is_number = dtype.kind not in "Ob"

    def read(self, buffer: bytes | memoryview) -> Array:
        """The result is a view of `buffer` wherever that is aligned."""
        dtype, shape = self._dtype, self._shape
        if self._is_number and len(buffer) == self._nbytes:
            tensor: Array = np.ndarray(shape, dtype, buffer)
            # Compiled kernels may assume alignment, which only the start of a bytes object is sure to have.
            return tensor if type(buffer) is bytes or tensor.flags.aligned else tensor.copy()
        if dtype.hasobject:
            return shaped(np.array(_split_strings(bytes(buffer), self._count), dtype=object), shape)
        if len(buffer) != self._nbytes:
            raise InvalidInputError(
                f"expected {self._nbytes} bytes for {DATATYPES[dtype]} {list(shape)}, got {len(buffer)}"
            )
        return narrowed(np.frombuffer(buffer, np.uint8), dtype).reshape(shape)


raw_reader = lru_cache(maxsize=4096)(RawReader)


def decode_raw(buffer: bytes | memoryview, dtype: DType, shape: Shape) -> Array:
    return raw_reader(dtype, shape).read(buffer)


def encode_raw(tensor: Array) -> bytes:
    if tensor.dtype.hasobject:
        parts = [b""] * (2 * tensor.size)
        parts[1::2] = strings = tensor.ravel().tolist()
        parts[::2] = map(_LENGTH.pack, map(len, strings))
        stream = io.BytesIO()
        stream.writelines(parts)  # `join` would take 80 bytes of scratch for each part.
        return stream.getvalue()
    return tensor.tobytes()


def raw_view(tensor: Array) -> bytes | memoryview:
    """As `encode_raw`, but with no copy of a tensor that is large enough for that to be quicker."""
    if tensor.nbytes < _LEAST_VIEWED_BYTES or tensor.dtype.hasobject:
        return encode_raw(tensor)
    return tensor.ravel().view(np.uint8).data


def _split_strings(buffer: bytes, count: int) -> list[bytes]:
    """Each string is its length in four bytes, then its bytes."""
    strings: list[bytes] = []
    end, length_at, prefix = 0, _LENGTH.unpack_from, _LENGTH.size
    with suppress(struct.error):
        for _ in range(min(count, len(buffer))):
            start = end + prefix
            end = start + length_at(buffer, end)[0]
            strings.append(buffer[start:end])
    if end != len(buffer):
        raise InvalidInputError(
            f"expected {count} strings, each after its 4-byte length, got {len(buffer)} bytes "
            f"in which string {len(strings)} ends at byte {end}"
        )
    return strings
