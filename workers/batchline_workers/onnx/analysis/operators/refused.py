"""Operators that are known to be unsafe. They would be refused anyway; here they get a better reason."""

from typing import NoReturn

from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.registry import rule


@rule("DynamicQuantizeLinear")
@rule("DynamicQuantizeMatMul DynamicQuantizeLSTM", domain="com.microsoft")
def dynamic_quantization(node: Node) -> NoReturn:
    raise node.refusal("takes one quantization scale from all the rows together")


@rule("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def random(node: Node) -> NoReturn:
    raise node.refusal("draws random numbers, which depend on a row's position in the batch")


@rule("Compress NonMaxSuppression NonZero Unique")
def data_dependent_size(node: Node) -> NoReturn:
    raise node.refusal("has an output whose size depends on its input's values")


@rule("Loop Scan")
def loop(node: Node) -> NoReturn:
    raise node.refusal("is a loop, which the analysis doesn't follow")
