"""Operators that work element by element, on operands that broadcast."""

from dataclasses import replace

from batchline_workers.onnx.analysis import ramps
from batchline_workers.onnx.analysis.arithmetic import evaluate, keeps_sizes
from batchline_workers.onnx.analysis.dims import broadcast, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import Tensor, aligned, is_small, known, whole

_PLAIN = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu
    Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""
ELEMENTWISE = frozenset([*_PLAIN.split(), "Cast", "CastLike"])


def broadcasting(*operands: Tensor) -> Tensor:
    shape = broadcast(*(operand.shape for operand in operands))
    return Tensor(shape, [aligned(operand, len(shape)) for operand in operands])


def _evaluated(node: Node, *operands: Tensor) -> Tensor:
    result = broadcasting(*operands)
    values = [operand.value for operand in operands if operand.value is not None]
    if len(values) == len(operands) and is_small(result.shape):
        value = evaluate(node, *values)
        return result if value is None else known(value)
    return replace(result, ramp=ramps.combined(node.operator, result.reads, result.shape))


@rule(_PLAIN)
def elementwise(node: Node) -> Tensor:
    if node.attribute("broadcast"):
        raise node.refusal("broadcasts by the rules of opset 6")
    if node.operator == "Clip" and any(volume(bound.shape) != 1 for bound in node.operands[1:]):
        raise node.refusal("has a bound that is not a single number")
    return _evaluated(node, *node.operands)


@rule("Cast CastLike")
def cast(node: Node) -> Tensor:
    data = node.input(0)
    result = _evaluated(node, data)
    return replace(result, ramp=data.ramp, coordinates=data.coordinates) if keeps_sizes(node) else result


@rule("Dropout", copies=True)
def dropout(node: Node) -> list[Tensor]:
    if any(node.integers(2, "training mode")):
        raise node.refusal("drops elements at random, as in training")
    if any(node.proto.output[1:]):
        return [broadcasting(node.input(0)), Tensor(node.input(0).shape, repeated=range(node.input(0).rank))]
    return [broadcasting(node.input(0))]


@rule("QuantizeLinear DequantizeLinear", verb="has a different scale for each of")
@rule("QuantizeLinear DequantizeLinear", domain="com.microsoft", verb="has a different scale for each of")
def static_quantization(node: Node) -> Tensor:
    data, scale = node.input(0), node.input(1)
    mixed: list[int] = []
    if volume(scale.shape) != 1:
        mixed += range(data.rank) if node.attribute("block_size") else [data.axis(node.attribute("axis", 1))]
    return Tensor(data.shape, [aligned(data, mixed=mixed), *whole(*node.inputs[1:])])
