"""The protocol's datatypes and their NumPy counterparts."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from batchline_protos.errors import InvalidInputError, shown

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Tensors: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    # Object arrays of `bytes`, because NumPy's own string arrays drop trailing zero bytes.
    "BYTES": np.dtype(object),
}
DATATYPES: dict[DType, str] = {dtype: datatype for datatype, dtype in DTYPES.items()}
FLOATS = frozenset({"FP16", "FP32", "FP64", "BF16"})


def dtype_of(datatype: str) -> DType:
    try:
        return DTYPES[datatype]
    except KeyError:
        raise InvalidInputError(
            f"expected a datatype from {', '.join(DTYPES)}, got {shown(datatype)}"
        ) from None


def as_tensor(value: object) -> Array:
    """An array from Python code in the form that the server works with: native byte order, text as bytes."""
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    if array.dtype.kind in "SU" and isinstance(value, list | tuple):
        array = np.array(value, dtype=object)
    if array.dtype.kind not in "OSUT":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    items = array.ravel().tolist()
    types = set(map(type, items))
    if types != {bytes}:
        items = map(str.encode if types == {str} else _as_bytes, items)
    return np.fromiter(items, object, array.size).reshape(array.shape)


def _as_bytes(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str):
        return item.encode()
    raise InvalidInputError(f"expected an object array to hold bytes or text, got {shown(item)}")
