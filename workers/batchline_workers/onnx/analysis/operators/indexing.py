"""Operators that pick elements by index."""

import numpy as np

from batchline_workers.onnx.analysis import ramps
from batchline_workers.onnx.analysis.dims import Dim, Product, is_size, opaque, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.layout import identity, reshaped
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import (
    Read,
    Tensor,
    aligned,
    consuming,
    folded,
    keeping,
    resized,
    whole,
)

_TO_THE_END = 2**31 - 1
"""Exporters write "to the end" as the largest integer of 32 or 64 bits."""


@rule("Gather", verb="picks among", copies=True)
def gather(node: Node) -> Tensor:
    data, indices = node.operands
    axis = data.axis(node.attribute("axis", 0))
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    if indices.rank and volume(indices.shape) == data.shape[axis] and ramps.enumerates(indices):
        return reshaped(data, shape)
    kept = {at: at if at < axis else at + indices.rank - 1 for at in range(data.rank) if at != axis}
    result = Tensor(shape, [keeping(data, kept), Read(indices, tuple(range(axis, axis + indices.rank)))])
    return result if indices.constant is None else folded(result, lambda values, at: values.take(at, axis))


@rule("GatherElements", verb="picks among", copies=True)
def gather_elements(node: Node) -> Tensor:
    data, indices = node.operands
    axis = data.axis(node.attribute("axis", 0))
    if resized(data.shape, {axis: indices.shape[axis]}) != indices.shape:
        raise node.refusal("has indices that cover only part of its data")
    result = Tensor(indices.shape, [consuming(data, [axis]), aligned(indices)])
    if indices.constant is None:
        return result
    return folded(result, lambda values, at: np.take_along_axis(values, at, axis))


@rule("GatherND", verb="picks among", copies=True)
def gather_nd(node: Node) -> Tensor:
    data, indices = node.operands
    shared, depth = node.attribute("batch_dims", 0), indices.shape[-1]
    if not isinstance(depth, int) or data.shape[:shared] != indices.shape[:shared]:
        raise node.refusal("has indices whose shape is not known to fit its data")
    shape = indices.shape[:-1] + data.shape[shared + depth :]
    if not shared and ramps.enumerates_coordinates(indices, data.shape[:depth]):
        return reshaped(data, shape)
    kept = {axis: axis for axis in range(shared)}
    kept |= {axis: axis + len(shape) - data.rank for axis in range(shared + depth, data.rank)}
    return Tensor(shape, [keeping(data, kept), consuming(indices, [indices.rank - 1])])


def _python_slice(dim: int, start: int, end: int, step: int) -> slice:
    """Going backwards from before the first element, ONNX takes that element and Python takes none."""
    return slice(max(start, -dim), end, step)


def _sliced_size(dim: Dim, start: Dim, end: Dim, step: int) -> Dim:
    """Where the axis varies, a size of 1 means its first element, and `dim` means all of it, in order."""
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
        if step < 0 and end >= _TO_THE_END:
            raise ValueError("runtimes disagree on a backward slice to the largest integer")
        return len(range(dim)[_python_slice(dim, start, end, step)])
    if start == 0 and step == 1:
        if end == dim or (isinstance(end, int) and end >= _TO_THE_END):
            return dim
        if end == 1:
            return 1
        if isinstance(dim, int) and dim > 1 and is_size(end):
            return opaque("min", dim, end, caps=end)
    return opaque("slice", dim, start, end, step)


@rule("Slice", verb="picks among", copies=True)
def slice_(node: Node) -> Tensor:
    data, starts, ends = node.input(0), node.sizes(1, "starts"), node.sizes(2, "ends")
    axes = [data.axis(axis) for axis in node.integers(3, "axes") or range(len(starts))]
    steps = node.integers(4, "steps") or [1] * len(starts)
    sizes: dict[int, Dim] = {}
    slices = [slice(None)] * data.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        dim = data.shape[axis]
        size = _sliced_size(dim, start, end, step)
        if size != dim or step != 1:
            sizes[axis] = size
        if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
            slices[axis] = _python_slice(dim, start, end, step)
    if not sizes:
        return identity(node)
    counted = [axis for axis, size in sizes.items() if isinstance(size, Product)]
    result = Tensor(resized(data.shape, sizes), [consuming(data, sizes)], counted=counted)
    return folded(result, lambda value: value[tuple(slices)])


@rule("Trilu", verb="cuts a triangle out of")
def trilu(node: Node) -> Tensor:
    data = node.input(0)
    return Tensor(data.shape, [aligned(data, mixed=[data.rank - 2, data.rank - 1]), *whole(node.optional(1))])


@rule("OneHot")
def one_hot(node: Node) -> Tensor:
    indices, (depth,) = node.input(0), node.integers(1, "depth")
    axis = node.attribute("axis", -1) % (indices.rank + 1)
    read = Read(indices, tuple(at + (at >= axis) for at in range(indices.rank)))
    return Tensor((*indices.shape[:axis], depth, *indices.shape[axis:]), [read, *whole(node.input(2))])
