"""The `com.microsoft` operators that ONNX Runtime's optimizer and quantizer write."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from batchline_workers.onnx.analysis.dims import Shape, common_size, quotient
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators import registry
from batchline_workers.onnx.analysis.operators.elementwise import broadcasting
from batchline_workers.onnx.analysis.operators.layout import joined
from batchline_workers.onnx.analysis.operators.reductions import softmax
from batchline_workers.onnx.analysis.tensors import Tensor, aligned, consuming, keeping, whole

rule = partial(registry.rule, domain="com.microsoft")


def _row_by_row(node: Node, batched: Collection[int], row_shape: Shape) -> Tensor:
    """`batched` are the indices of the inputs that have rows. The others are weights."""
    data = [tensor for at in batched if (tensor := node.optional(at)) is not None]
    weights = whole(*(tensor for at, tensor in enumerate(node.inputs) if at not in batched))
    rows = common_size(tensor.shape[0] for tensor in data)
    return Tensor((rows, *row_shape), [*(keeping(tensor, {0: 0}) for tensor in data), *weights])


@rule("BiasGelu FastGelu Gelu QuickGelu QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearWhere")
def activation(node: Node) -> Tensor:
    return broadcasting(*node.operands)


@rule("QLinearSoftmax", verb="normalises over")
def quantized_softmax(node: Node) -> Tensor:
    if node.attribute("axis") is None:
        raise node.refusal("names no axis")
    result = softmax(replace(node, opset=node.attribute("opset")))
    return replace(result, reads=[*result.reads, *whole(*node.inputs[1:])])


@rule("QLinearConcat", verb="joins tensors along")
def quantized_concat(node: Node) -> Tensor:
    if len(node.operands) < len(node.inputs):
        raise node.refusal("leaves out a zero point")
    # The output's scale and zero point come first, and each part is followed by its own.
    result = joined(node.operands[2::3], node.attribute("axis"))
    return Tensor(result.shape, [*result.reads, *whole(*node.operands[::3], *node.operands[1::3])])


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", verb="normalises over")
def skip_layer_normalization(node: Node) -> list[Tensor]:
    summed = broadcasting(*node.operands)
    reads = [aligned(operand, summed.rank, mixed=[operand.rank - 1]) for operand in node.operands]
    if any(node.proto.output[1:3]):
        raise node.refusal("gives the statistics of training, which the analysis doesn't follow")
    return [Tensor(summed.shape, reads), summed, summed, summed]


@rule("EmbedLayerNormalization", verb="embeds and counts")
def embed_layer_normalization(node: Node) -> list[Tensor]:
    embedded = (node.input(0).shape[1], node.input(2).shape[1])
    # Token ids, segment ids, the mask, and position ids unless one row of them serves the whole batch.
    positions = node.optional(8)
    batched = [0, 1, 7] if positions is None or positions.shape[0] == 1 else [0, 1, 7, 8]
    return [_row_by_row(node, batched, shape) for shape in (embedded, (), embedded)]


@rule("Attention", verb="attends over")
def attention(node: Node) -> Tensor:
    if any(tensor is not None for tensor in node.inputs[4:]):
        raise node.refusal("takes a past state or a bias, which the analysis doesn't follow")
    sizes = node.attribute("qkv_hidden_sizes")
    hidden = sizes[2] if sizes else quotient(node.input(1).shape[1], 3)
    return _row_by_row(node, [0, 3], (node.input(0).shape[1], hidden))


@rule("MatMulNBits", verb="sums over")
def matmul_n_bits(node: Node) -> Tensor:
    data = node.input(0)
    reads = [consuming(data, [data.rank - 1]), *whole(*node.inputs[1:])]
    return Tensor((*data.shape[:-1], node.attribute("N")), reads)
