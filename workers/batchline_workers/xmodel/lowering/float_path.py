"""Convolves integers that are held as float32, which is exact on any CPU while every sum fits in 24 bits."""

from dataclasses import replace
from functools import reduce

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.lowering.activations import MAX_FRACTION_BITS, rounded
from batchline_workers.xmodel.lowering.layer import Layer, largest_sums
from batchline_workers.xmodel.lowering.windows import Window
from batchline_workers.xmodel.lowering.writer import DOUBLE, FLOAT, Value, Writer

_EXACT_BELOW = 1 << 24


def convolve(writer: Writer, source: Value, layer: Layer) -> Value | None:
    """None if not even float64 would be exact."""
    source = writer.converted(writer.arranged(source, channels_first=True), FLOAT)
    scale, activation = 2.0**-layer.shift, layer.activation

    def sums(weights: Array, bias: Array | None = None) -> Value:
        scaled_bias = None if bias is None else bias * scale
        return convolution(
            writer, source, weights * scale, scaled_bias, layer.window, layer.groups, layer.transposed
        )

    largest = largest_sums(layer.weights)
    if layer.only_clamps:
        bias = np.floor(layer.bias) + 0.5 / scale
        if (largest + np.abs(bias)).max() < _EXACT_BELOW:
            result = sums(layer.weights, bias)
            return writer.floored(result, layer.fix_point, activation.lowest, activation.highest)

    fraction_bits = layer.shift + layer.bias_fraction_bits
    if fraction_bits + activation.fraction_bits > MAX_FRACTION_BITS:
        return None
    if (largest + np.abs(layer.bias)).max() * 2**layer.bias_fraction_bits < _EXACT_BELOW:
        exact = sums(layer.weights, layer.bias)
    elif parts := _split(layer.weights):
        terms = [writer.converted(sums(part), DOUBLE) for part in parts]
        exact = reduce(lambda total, term: writer.apply("Add", total, term), terms)
        exact = writer.apply("Add", exact, writer.constant(layer.bias[:, None, None] * scale, DOUBLE))
    else:
        return None
    return rounded(writer, exact, fraction_bits, activation, layer.fix_point)


def convolution(
    writer: Writer,
    source: Value,
    weights: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    transposed: bool,
) -> Value:
    """A plain one, of a float image whose channels come first. The weights are arranged as a Layer's."""
    if transposed:
        weights = weights[:, :, ::-1, ::-1].swapaxes(0, 1)
    parameters = [writer.constant(each, FLOAT) for each in (weights, bias) if each is not None]
    operator = "ConvTranspose" if transposed else "Conv"
    result = writer.apply(operator, source, *parameters, group=groups, **window.attributes)
    return replace(result, fix_point=None, non_negative=False)


def _split(weights: Array) -> list[Array]:
    """The fewest parts that add up to the weights and whose sums are each exact. Each keeps some of the
    weights' bits, and zeros at the low end cost a float no precision."""
    signs, magnitudes = np.sign(weights), np.abs(weights, dtype=np.int16)
    for width in (8, 4, 2, 1):
        digits = {low: magnitudes >> low & (1 << width) - 1 for low in range(0, 8, width)}
        if all(largest_sums(digit).max() < _EXACT_BELOW for digit in digits.values()):
            return [signs * (digit << low) for low, digit in digits.items()]
    return []
