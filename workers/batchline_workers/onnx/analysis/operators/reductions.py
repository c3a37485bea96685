"""Operators that combine the elements along some axes and leave the other axes alone."""

from collections.abc import Collection

import numpy as np

from batchline_workers.onnx.analysis.dims import is_size, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.elementwise import broadcasting
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import (
    Tensor,
    aligned,
    consuming,
    keeping,
    known,
    resized,
    whole,
)

_FIRST_OPSET_WITH_SINGLE_AXIS_SOFTMAX = 13


def reduced(data: Tensor, axes: Collection[int], keep_rank: bool = True) -> Tensor:
    if keep_rank:
        return Tensor(resized(data.shape, dict.fromkeys(axes, 1)), [consuming(data, axes)])
    kept = [axis for axis in range(data.rank) if axis not in axes]
    shape = tuple(data.shape[axis] for axis in kept)
    return Tensor(shape, [keeping(data, {axis: to for to, axis in enumerate(kept)})])


@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean", verb="reduces over")
@rule("ReduceMin ReduceProd ReduceSum ReduceSumSquare", verb="reduces over")
def reduce(node: Node) -> Tensor:
    data = node.input(0)
    axes = {data.axis(axis) for axis in node.integers(1, "axes")}
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = set(range(data.rank))
    result = reduced(data, axes, node.attribute("keepdims", 1))
    if node.operator == "ReduceProd" and data.value is not None and data.rank == len(axes) == 1:
        sizes = data.value.tolist()
        if all(map(is_size, sizes)):
            return known(np.full([1] * result.rank, volume(sizes), object))
    return result


@rule("ArgMax ArgMin", verb="ranks")
def arg_extreme(node: Node) -> Tensor:
    data = node.input(0)
    return reduced(data, [data.axis(node.attribute("axis", 0))], node.attribute("keepdims", 1))


@rule("TopK", verb="ranks")
def top_k(node: Node) -> list[Tensor]:
    data, (count,) = node.input(0), node.sizes(1, "k")
    axis = data.axis(node.attribute("axis", -1))
    return [Tensor(resized(data.shape, {axis: count}), [consuming(data, [axis])]) for _ in range(2)]


@rule("CumSum", verb="accumulates over")
def cumulative_sum(node: Node) -> Tensor:
    data, (axis,) = node.input(0), node.integers(1, "axis")
    return Tensor(data.shape, [aligned(data, mixed=[data.axis(axis)])])


@rule("Softmax LogSoftmax Hardmax", verb="normalises over")
def softmax(node: Node) -> Tensor:
    data = node.input(0)
    if node.opset >= _FIRST_OPSET_WITH_SINGLE_AXIS_SOFTMAX:
        mixed = [data.axis(node.attribute("axis", -1))]
    else:
        mixed = list(range(data.axis(node.attribute("axis", 1)), data.rank))
    return Tensor(data.shape, [aligned(data, mixed=mixed)])


@rule("LpNormalization", verb="normalises over")
def lp_normalization(node: Node) -> Tensor:
    data = node.input(0)
    return Tensor(data.shape, [aligned(data, mixed=[data.axis(node.attribute("axis", -1))])])


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization", verb="normalises over")
def layer_normalization(node: Node) -> list[Tensor]:
    data, *weights = node.operands
    axes = range(data.axis(node.attribute("axis", -1)), data.rank)
    reads = [aligned(data, mixed=axes), *(aligned(weight, data.rank) for weight in weights)]
    return [Tensor(broadcasting(data, *weights).shape, reads), reduced(data, axes), reduced(data, axes)]


@rule("BatchNormalization InstanceNormalization GroupNormalization LRN", verb="normalises over")
def channel_normalization(node: Node) -> Tensor:
    if node.attribute("training_mode") or any(node.proto.output[1:]):
        raise node.refusal("normalises over the rows, as in training")
    data = node.input(0)
    return Tensor(data.shape, [aligned(data, mixed=range(1, data.rank)), *whole(*node.inputs[1:])])
