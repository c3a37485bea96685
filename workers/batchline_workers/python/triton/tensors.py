"""Triton's tensor, and its names and numbers for datatypes."""

import struct
from typing import Any

import numpy as np

from batchline_protos.datatypes import DATATYPES, DTYPES, Array
from batchline_workers.python.triton.errors import TritonModelException

_NUMBERED = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES BF16"
_NUMPY_TYPES: dict[int, type] = {
    number: bool if name == "BOOL" else DTYPES[name].type for number, name in enumerate(_NUMBERED.split(), 1)
}
_NUMBERS = {np.dtype(kind): number for number, kind in _NUMPY_TYPES.items()}
TRITON_STRING_TO_NUMPY = {
    f"TYPE_{name.replace('BYTES', 'STRING')}": kind
    for name, kind in zip(_NUMBERED.split(), _NUMPY_TYPES.values(), strict=True)
}
_DLPACK_CPU = 1
_LENGTH = struct.Struct("<I")


def triton_string_to_numpy(triton_type_string: str) -> type:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return _NUMPY_TYPES.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return _NUMBERS.get(DTYPES["BYTES"] if dtype.kind in "SUT" else dtype)


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise TritonModelException(f"tensor {name!r}: expected a NumPy array, got {type(array).__name__}")
        if array.dtype not in DATATYPES and array.dtype.kind not in "SUT":
            raise TritonModelException(f"tensor {name!r}: the protocol has no datatype for {array.dtype}")
        self._name = name
        self._array = array

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> object:
        return self._array.__dlpack__()

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    @staticmethod
    def from_dlpack(name: str, source: Any) -> "Tensor":
        try:
            return Tensor(name, np.from_dlpack(source if hasattr(source, "__dlpack__") else _Capsule(source)))
        except (BufferError, RuntimeError) as error:
            raise TritonModelException(
                f"tensor {name!r}: {error} Batchline does not support GPU tensors, or BF16 through DLPack; "
                "pass a NumPy array"
            ) from None


class _Capsule:
    """NumPy takes a DLPack capsule only from an object that offers it."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def for_reply(array: Array) -> Array:
    """Whatever an array of strings holds is sent as its text, as Triton does."""
    if array.dtype.kind not in "OSUT":
        return array
    items = [
        bytes(item) if isinstance(item, bytes) else str(item).encode() for item in array.ravel().tolist()
    ]
    return np.array(items, dtype=object).reshape(array.shape)


def serialize_byte_tensor(input_tensor: Array) -> bytes | tuple[()]:
    if not input_tensor.size:
        return ()
    if input_tensor.dtype.kind not in "OSUT":
        raise TritonModelException(f"expected an array of strings to serialize, got {input_tensor.dtype}")
    return b"".join(_LENGTH.pack(len(item)) + item for item in for_reply(input_tensor).flat)


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    encoded, items, end = bytes(encoded_tensor), [], 0
    while end < len(encoded):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(encoded, end)[0]
        items.append(encoded[start:end])
    return np.array(items, dtype=object)
