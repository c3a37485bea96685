"""Operators that rearrange, repeat or join elements without looking at them."""

from dataclasses import replace

import numpy as np

from batchline_workers.onnx.analysis import ramps
from batchline_workers.onnx.analysis.dims import (
    Dim,
    Product,
    Shape,
    broadcast,
    common_size,
    is_size,
    opaque,
    quotient,
    total,
    volume,
)
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.reductions import reduced
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import (
    Read,
    Tensor,
    aligned,
    consuming,
    folded,
    known,
    resized,
    whole,
)


def _copied(read: Read, shape: Shape) -> Tensor:
    return Tensor(shape, [read], ramp=None if read.tensor.ramp is None else ramps.carried(read, shape))


def reshaped(data: Tensor, shape: Shape) -> Tensor:
    return folded(_copied(Read(data, None), shape), lambda value: value.reshape(shape))


def expanded(data: Tensor, sizes: Shape) -> Tensor:
    shape = broadcast(data.shape, sizes)
    before = (1,) * (len(shape) - data.rank) + data.shape
    read = aligned(data, len(shape))
    repeated = [axis for axis, dim in enumerate(before) if dim == 1 != shape[axis]]
    # A fixed size wins a broadcast, which would hide that the run fails for most values of a varying one.
    hidden = {
        axis: common_size([shape[axis], size])
        for axis, size in enumerate(sizes, len(shape) - len(sizes))
        if isinstance(size, Product)
    }
    shape = resized(shape, hidden)
    result = Tensor(shape, [read], ramp=ramps.carried(read, shape), repeated=repeated)
    return folded(result, lambda value: np.broadcast_to(value, np.array(shape, int).tolist()))


@rule("Identity", copies=True)
def identity(node: Node) -> Tensor:
    data = node.input(0)
    return replace(data, reads=[aligned(data)], repeated=(), counted=())


@rule("Reshape", copies=True)
def reshape(node: Node) -> Tensor:
    data = node.input(0)
    shape: list[Dim] = []
    for axis, size in enumerate(node.sizes(1, "shape")):
        if size == 0 and not node.attribute("allowzero"):
            size = data.shape[axis]
        elif isinstance(size, Product) and not is_size(size):
            # It may turn out as 0, which copies the input's size.
            size = opaque("reshape", size, *data.shape[axis : axis + 1])
        shape.append(size)
    if -1 in shape:
        shape[shape.index(-1)] = quotient(volume(data.shape), volume(size for size in shape if size != -1))
    return reshaped(data, tuple(shape))


@rule("Flatten", copies=True)
def flatten(node: Node) -> Tensor:
    data, axis = node.input(0), node.attribute("axis", 1)
    return reshaped(data, (volume(data.shape[:axis]), volume(data.shape[axis:])))


@rule("Squeeze", verb="drops the axis of", copies=True)
def squeeze(node: Node) -> Tensor:
    data = node.input(0)
    axes = {data.axis(axis) for axis in node.integers(1, "axes")}
    if not axes:
        if any(isinstance(dim, Product) for dim in data.shape):
            raise node.refusal("names no axes, so its output's rank depends on its input's sizes")
        axes = {axis for axis, dim in enumerate(data.shape) if dim == 1}
    result = reduced(data, axes, keep_rank=False)
    return reshaped(data, result.shape) if all(data.shape[axis] == 1 for axis in axes) else result


@rule("Unsqueeze", copies=True)
def unsqueeze(node: Node) -> Tensor:
    data, axes = node.input(0), node.integers(1, "axes")
    shape = list(data.shape)
    for axis in sorted(axis % (data.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshaped(data, tuple(shape))


@rule("Transpose", copies=True)
def transpose(node: Node) -> Tensor:
    data = node.input(0)
    order = node.attribute("perm") or list(reversed(range(data.rank)))
    read = Read(data, tuple(order.index(axis) for axis in range(data.rank)))
    return folded(
        _copied(read, tuple(data.shape[axis] for axis in order)), lambda value: value.transpose(order)
    )


@rule("Expand", copies=True)
def expand(node: Node) -> Tensor:
    return expanded(node.input(0), tuple(node.sizes(1, "shape")))


@rule("Tile", verb="repeats", copies=True)
def tile(node: Node) -> Tensor:
    data, repeats = node.input(0), node.sizes(1, "repeats")
    tiled = [axis for axis, times in enumerate(repeats) if times != 1]
    if all(data.shape[axis] == 1 for axis in tiled):
        return expanded(data, tuple(repeats))
    shape = tuple(dim * times for dim, times in zip(data.shape, repeats, strict=True))
    return Tensor(shape, [consuming(data, tiled)])


def joined(parts: list[Tensor], axis: int) -> Tensor:
    axis = parts[0].axis(axis)
    sizes = zip(*(part.shape for part in parts), strict=True)
    shape = tuple(total(each) if at == axis else common_size(each) for at, each in enumerate(sizes))
    return Tensor(shape, [consuming(part, [axis]) for part in parts])


@rule("Concat", verb="joins tensors along")
def concat(node: Node) -> Tensor:
    parts = node.operands
    if len(parts) == 1:
        return identity(node)
    axis = parts[0].axis(node.attribute("axis"))
    result = joined(parts, axis)
    if axis == result.rank - 1 and all(part.shape[axis] == 1 and part.ramp is not None for part in parts):
        result = replace(result, coordinates=tuple(part.ramp or {} for part in parts))
    return folded(result, lambda *values: np.concatenate(values, axis))


@rule("Split", verb="splits", copies=True)
def split(node: Node) -> list[Tensor]:
    data = node.input(0)
    axis, count = data.axis(node.attribute("axis", 0)), len(node.proto.output)
    dim, sizes = data.shape[axis], node.sizes(1, "split")
    if not sizes and isinstance(dim, int):
        chunk = -(-dim // count)
        sizes = [*[chunk] * (count - 1), dim - chunk * (count - 1)]
    elif not sizes:
        sizes = [opaque("split", dim, count, index) for index in range(count)]
    if data.value is not None and all(isinstance(size, int) for size in sizes):
        return [known(part) for part in np.split(data.value, np.array(sizes[:-1], int).cumsum(), axis)]
    # A part's offset depends on the sizes of those before it.
    reads = [consuming(data, [axis]), *whole(node.optional(1))]
    return [Tensor(resized(data.shape, {axis: size}), reads) for size in sizes]


@rule("Pad", verb="pads")
def pad(node: Node) -> Tensor:
    data, pads = node.input(0), node.sizes(1, "pads")
    axes = [data.axis(axis) for axis in node.integers(3, "axes")] or range(data.rank)
    sizes = {
        axis: total([data.shape[axis], before, after])
        for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
        if (before, after) != (0, 0)
    }
    return Tensor(resized(data.shape, sizes), [consuming(data, sizes), *whole(*node.inputs[1:])])
