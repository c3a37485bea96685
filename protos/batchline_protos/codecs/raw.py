"""The raw layout of HTTP binary tensors and gRPC raw contents: little-endian, row-major, unpadded."""

import struct

import numpy as np

from batchline_protos.codecs.elements import element_count, narrowed, shaped
from batchline_protos.datatypes import DATATYPES, Array, DType, Shape
from batchline_protos.errors import InvalidInputError

_LENGTH = struct.Struct("<I")
_LEAST_VIEWED_BYTES = 16 << 10


def decode_raw(buffer: bytes | memoryview, dtype: DType, shape: Shape) -> Array:
    """The result is a view of `buffer` wherever that is aligned."""
    count = element_count(shape)
    if dtype.hasobject:
        return shaped(np.array(_split_strings(bytes(buffer), count), dtype=object), shape)
    if len(buffer) != count * dtype.itemsize:
        raise InvalidInputError(
            f"expected {count * dtype.itemsize} bytes for {DATATYPES[dtype]} {list(shape)}, got {len(buffer)}"
        )
    if dtype.kind == "b":
        return narrowed(np.frombuffer(buffer, np.uint8), dtype).reshape(shape)
    tensor = np.frombuffer(buffer, dtype).reshape(shape)
    # Compiled kernels may assume alignment, which the bytes after a JSON header don't have.
    return tensor if tensor.flags.aligned else tensor.copy()


def encode_raw(tensor: Array) -> bytes:
    if tensor.dtype.hasobject:
        return b"".join([_LENGTH.pack(len(item)) + item for item in tensor.ravel().tolist()])
    return tensor.tobytes()


def raw_view(tensor: Array) -> bytes | memoryview:
    """As `encode_raw`, but with no copy of a tensor that is large enough for that to be quicker."""
    if tensor.nbytes < _LEAST_VIEWED_BYTES or tensor.dtype.hasobject:
        return encode_raw(tensor)
    return tensor.ravel().view(np.uint8).data


def _split_strings(buffer: bytes, count: int) -> list[bytes]:
    """Each string is its length in four bytes, then its bytes."""
    strings: list[bytes] = []
    end = 0
    while len(strings) < count and end + _LENGTH.size <= len(buffer):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(buffer, end)[0]
        strings.append(buffer[start:end])
    if end != len(buffer):
        raise InvalidInputError(
            f"expected {count} strings, each after its 4-byte length, got {len(buffer)} bytes "
            f"in which string {len(strings)} ends at byte {end}"
        )
    return strings
