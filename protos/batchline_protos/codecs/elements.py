"""Checks that every encoding of a tensor shares. Callers add the tensor's name to the messages."""

import math

import numpy as np

from batchline_protos.datatypes import DATATYPES, Array, DType, Shape
from batchline_protos.errors import InvalidInputError, shown

MAX_RANK = 32
# An empty tensor costs its sender nothing, whatever its other axes claim.
MAX_EMPTY_EXTENT = 1 << 24


def element_count(shape: Shape) -> int:
    if len(shape) > MAX_RANK:
        raise InvalidInputError(f"expected a rank of at most {MAX_RANK}, got {len(shape)}")
    for size in shape:
        if not 0 <= size < 1 << 63:
            raise InvalidInputError(f"expected a shape of actual sizes, 0 or more, got {shown(list(shape))}")
    count = math.prod(shape)
    if count == 0 and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT:
        raise InvalidInputError(
            f"expected the other axes of an empty tensor to span at most {MAX_EMPTY_EXTENT} elements, "
            f"got shape {list(shape)}"
        )
    return count


def check_count(values: int, shape: Shape) -> None:
    if values != (count := element_count(shape)):
        raise InvalidInputError(f"expected {count} values for shape {list(shape)}, got {values}")


def shaped(flat: Array, shape: Shape) -> Array:
    check_count(flat.size, shape)
    return flat.reshape(shape)


@np.errstate(over="raise")
def narrowed(wide: Array, dtype: DType) -> Array:
    """Cast numbers to `dtype`, refusing any that it can't hold. Floats may round, but not overflow."""
    if wide.dtype is dtype:
        return wide
    if dtype.kind == "f":
        try:
            return wide.astype(dtype)
        except FloatingPointError:
            misfit = wide.flat[np.where(np.isfinite(wide), np.abs(wide), 0).argmax()]
    else:
        narrow = wide.astype(dtype)
        changed = narrow != wide
        if not changed.any():
            return narrow
        misfit = wide.flat[changed.argmax()]
    raise unfit(misfit.item(), dtype)


def unfit(value: object, dtype: DType) -> InvalidInputError:
    if dtype.kind == "f":
        expected = f"numbers up to {np.finfo(dtype).max:.6g} in size"
    elif dtype.kind in "iu":
        expected = f"integers from {np.iinfo(dtype).min} to {np.iinfo(dtype).max}"
    else:
        expected = "true or false" if dtype.kind == "b" else "strings"
    came = "null" if value is None else shown(value)
    return InvalidInputError(f"expected {DATATYPES[dtype]} values ({expected}), got {came}")
