"""Tensors that only count positions.

Exporters write `mask[:, None, None, :]` as a lookup with indices built from Range. Knowing those indices
shows that such a lookup is no more than a reshape.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from batchline_workers.onnx.analysis.dims import Shape, is_size, volume
from batchline_workers.onnx.analysis.tensors import Ramp, Read, Tensor, known


def ramp_of(tensor: Tensor) -> Ramp | None:
    """Axes of size 1 have no stride."""
    value = tensor.value
    if value is None:
        return tensor.ramp
    if not value.size or value.dtype.kind not in "iO" or value.flat[0] != 0:
        return None
    strides = {axis: value.take([1], axis).item(0) for axis in _long_axes(value.shape)}
    ramp = {axis: stride for axis, stride in strides.items() if stride != 0}
    if value.dtype == object and len(ramp) > 1:
        return None  # Symbolic sizes can be multiplied, but not added.
    indices = np.indices(value.shape, value.dtype)
    terms = [indices[axis] * stride for axis, stride in ramp.items()] or [0]
    return ramp if np.all(value == reduce(np.add, terms)) else None


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim != 1]


def carried(read: Read, shape: Shape) -> Ramp | None:
    """The ramp of an operand, on the axes of a result of `shape` into which it is copied."""
    ramp = ramp_of(read.tensor)
    if ramp is None:
        return None
    source = read.tensor.shape
    if read.axes is None:
        before, after = _long_axes(source), _long_axes(shape)
        if [source[axis] for axis in before] != [shape[axis] for axis in after]:
            return None
        targets = dict(zip(before, after, strict=True))
    else:
        targets = {
            axis: to for axis, to in enumerate(read.axes) if to is not None and shape[to] == source[axis]
        }
    return {targets[axis]: stride for axis, stride in ramp.items()} if ramp.keys() <= targets.keys() else None


def combined(operator: str, reads: Sequence[Read], shape: Shape) -> Ramp | None:
    """The ramp of an elementwise result."""
    if operator not in ("Add", "Mul") or all(read.tensor.ramp is None for read in reads):
        return None
    left, right = (carried(read, shape) for read in reads)
    if operator == "Add":
        return None if left is None or right is None or left.keys() & right.keys() else {**left, **right}
    for ramp, scale in ((left, reads[1].tensor.value), (right, reads[0].tensor.value)):
        if ramp is not None and scale is not None and scale.size == 1 and is_size(scale.item()):
            return {axis: stride * scale.item() for axis, stride in ramp.items()}
    return None


def enumerates(indices: Tensor) -> bool:
    """Whether the elements are 0, 1, 2, ... in row-major order."""
    shape = indices.shape
    return ramp_of(indices) == {axis: volume(shape[axis + 1 :]) for axis in _long_axes(shape)}


def enumerates_coordinates(indices: Tensor, shape: Shape) -> bool:
    """Whether the last axis holds the coordinates of every element of `shape`, in row-major order."""
    coordinates: Sequence[Ramp | None] = indices.coordinates
    if indices.value is not None:
        coordinates = [ramp_of(known(part)) for part in np.moveaxis(indices.value, -1, 0)]
    before, after = _long_axes(shape), _long_axes(indices.shape[:-1])
    if [shape[axis] for axis in before] != [indices.shape[axis] for axis in after]:
        return False
    expected = {axis: {to: 1} for axis, to in zip(before, after, strict=True)}
    return list(coordinates) == [expected.get(axis, {}) for axis in range(len(shape))]
