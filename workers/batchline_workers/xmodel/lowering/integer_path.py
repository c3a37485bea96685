"""Convolves and adds bytes with ONNX Runtime's quantized kernels.

Those round ties to even, where a DPU rounds them up. So every result is first made non-negative, and its
scale is enlarged by so little that only ties move. This relies on the kernels' own arithmetic, and is
used only where `self_test` has found it exact.
"""

from dataclasses import replace

import numpy as np

from batchline_workers.xmodel.lowering.activations import Activation
from batchline_workers.xmodel.lowering.formats import LOWEST
from batchline_workers.xmodel.lowering.layer import Layer, largest_sums
from batchline_workers.xmodel.lowering.writer import FLOAT, UINT8, Dtype, Value, Writer

SHIFTS = range(1, 15)
"""Beyond these, the nudge would also move the value next to a tie."""
ADDEND_SHIFTS = range(-7, 8)
_CONVOLUTION_NUDGE = 1 + 2.0**-23
_ADDITION_NUDGE = 1 + 2.0**-16


def can_convolve(layer: Layer) -> bool:
    if layer.transposed or layer.shift not in SHIFTS or not layer.only_clamps:
        return False
    # With room for the zero points, which the kernels fold into the same 32 bits.
    return bool((largest_sums(layer.weights) + np.abs(layer.bias)).max() < 1 << 29)


def convolve(writer: Writer, source: Value, layer: Layer, weight_type: Dtype) -> Value:
    source = writer.converted(writer.arranged(source, channels_first=True), UINT8)
    result = replace(source, fix_point=layer.fix_point, non_negative=layer.activation.lowest >= 0)
    weight_zero = -LOWEST if weight_type is UINT8 else 0
    name = writer.node(
        "QLinearConv",
        source.name,
        *_quantization(writer, 2.0**-layer.shift * _CONVOLUTION_NUDGE, source.zero_point),
        writer.constant(layer.weights.astype(np.int16) + weight_zero, weight_type),
        *_quantization(writer, 1, weight_zero, weight_type),
        *_quantization(writer, 1, 0),
        writer.constant(np.floor(layer.bias) + (result.zero_point << layer.shift), np.int32),
        group=layer.groups,
        **layer.window.attributes,
    )
    return _capped(writer, replace(result, name=name), layer.activation)


def add(writer: Writer, addends: list[tuple[Value, int]], activation: Activation, fix_point: int) -> Value:
    """Takes two non-negative values, each with the left shift that brings it to the result's fix point."""
    inputs = []
    for value, shift in addends:
        inputs += [
            writer.converted(value, UINT8).name,
            *_quantization(writer, 2.0**shift * _ADDITION_NUDGE, 0),
        ]
    name = writer.node("com.microsoft.QLinearAdd", *inputs, *_quantization(writer, 1, 0))
    return _capped(writer, replace(addends[0][0], name=name, dtype=UINT8, fix_point=fix_point), activation)


def _quantization(writer: Writer, scale: float, zero: int, dtype: Dtype = UINT8) -> list[str]:
    return [writer.constant(scale, FLOAT), writer.constant(zero, dtype)]


def _capped(writer: Writer, result: Value, activation: Activation) -> Value:
    """A byte saturates at both ends of a signed result, but only at the lower end of a non-negative one."""
    return writer.apply("Clip", result, 0, activation.highest) if result.non_negative else result
