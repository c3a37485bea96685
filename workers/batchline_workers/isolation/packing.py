"""Fits the tensors of many requests into one message. Small ones go inside it, saving a read for each."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from batchline_protos.datatypes import DATATYPES, DTYPES, Array, Tensors

Packed: TypeAlias = dict[str, Any]

_SMALL_BYTES = 8 * 1024


def pack(groups: Iterable[Tensors]) -> tuple[list[Packed], Tensors]:
    """Returns a part of the message for each group, and the tensors to send beside it."""
    large: Tensors = {}

    def packed(tensor: Array) -> object:
        datatype = DATATYPES.get(tensor.dtype)
        if datatype == "BYTES":
            return tensor.shape, datatype, tensor.ravel().tolist()
        if datatype and tensor.nbytes <= _SMALL_BYTES:
            return tensor.shape, datatype, bytearray(tensor.tobytes())
        large[key := str(len(large))] = tensor
        return key

    return [{name: packed(tensor) for name, tensor in group.items()} for group in groups], large


def unpack(group: Packed, large: Tensors) -> Tensors:
    return {name: large[part] if isinstance(part, str) else _array(*part) for name, part in group.items()}


def _array(shape: tuple[int, ...], datatype: str, contents: Any) -> Array:
    if datatype == "BYTES":
        return np.array(contents, dtype=object).reshape(shape)
    return np.ndarray(shape, DTYPES[datatype], contents)
