"""What the analysis knows of a tensor, and of how it is made from others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from batchline_protos.datatypes import Array
from batchline_workers.onnx.analysis.dims import Dim, Product, Shape, volume

MAX_KNOWN_ELEMENTS = 1 << 16
"""Larger constants are weights, whose values no proof needs."""

Ramp: TypeAlias = Mapping[int, Dim]
"""Strides by axis, of a tensor whose every element is the sum of its own indices times those strides."""


@dataclass(frozen=True)
class Read:
    """How a result uses the elements of one operand."""

    tensor: "Tensor"
    axes: tuple[int | None, ...] | None
    """For each axis, the axis of the result that it lines up with, index for index, or None if it has none.

    None in place of the tuple means a reshape: the elements keep their row-major order.
    """
    mixed: Collection[int] = ()
    """Axes that line up, but along which an element also depends on its neighbours or on its index."""


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    reads: Sequence[Read] = ()
    """Every operand whose values matter, bar those that only set sizes, which `shape` must then reflect."""
    value: Array | None = None
    """Known where it follows from constants and sizes. An object array where some elements are symbolic."""
    ramp: Ramp | None = None
    coordinates: tuple[Ramp, ...] = ()
    """Set where the last axis stacks ramps, as the indices of GatherND do."""
    repeated: Collection[int] = ()
    """New axes, along which all elements are equal."""
    counted: Collection[int] = ()
    """New axes, along which elements depend on their index from the start, but not on the axis's size."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        """The value, where no part of it is symbolic."""
        return None if self.value is None or self.value.dtype == object else self.value

    def axis(self, index: int) -> int:
        """Resolves a negative axis."""
        return range(self.rank)[index]


def known(value: Any) -> Tensor:
    array = np.asarray(value)
    if array.dtype == object and not any(isinstance(element, Product) for element in array.flat):
        array = np.array(array.tolist()) if array.size else array.astype(np.int64)
    return Tensor(array.shape, value=array)


def is_small(shape: Shape) -> bool:
    return all(isinstance(dim, int) for dim in shape) and volume(shape) in range(MAX_KNOWN_ELEMENTS + 1)


def stored(proto: onnx.TensorProto) -> Tensor:
    shape = tuple(proto.dims)
    if proto.data_location == proto.EXTERNAL or proto.data_type == proto.STRING or not is_small(shape):
        return Tensor(shape)
    return known(onnx.numpy_helper.to_array(proto))


def folded(result: Tensor, compute: Callable[..., Any]) -> Tensor:
    """`result`, with its value computed from those of the operands that it reads, if all are known."""
    values = [read.tensor.value for read in result.reads]
    if any(value is None for value in values) or not is_small(result.shape):
        return result
    return known(compute(*values))


def aligned(tensor: Tensor, rank: int | None = None, mixed: Collection[int] = ()) -> Read:
    """Lines the last axes up with those of a result of `rank`, as broadcasting does."""
    rank = tensor.rank if rank is None else rank
    return Read(tensor, tuple(range(rank - tensor.rank, rank)), mixed)


def keeping(tensor: Tensor, axes: Mapping[int, int]) -> Read:
    """Lines up the given axes and consumes the rest."""
    return Read(tensor, tuple(axes.get(axis) for axis in range(tensor.rank)))


def consuming(tensor: Tensor, axes: Collection[int]) -> Read:
    """Consumes the given axes and leaves the rest where they are."""
    return Read(tensor, tuple(None if axis in axes else axis for axis in range(tensor.rank)))


def whole(*tensors: Tensor | None) -> list[Read]:
    """Weights and other operands, any element of which may affect any element of the result."""
    return [keeping(tensor, {}) for tensor in tensors if tensor is not None]


def resized(shape: Shape, sizes: Mapping[int, Dim]) -> Shape:
    return tuple(sizes.get(axis, dim) for axis, dim in enumerate(shape))
