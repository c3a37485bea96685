"""Pooling, fixed-point or float."""

import math

import numpy as np

from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.activations import LINEAR, name_of, rescaled
from batchline_workers.xmodel.lowering.layer import Layer
from batchline_workers.xmodel.lowering.operators.convolution import convolve
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.windows import Window, sliding_window, stored_window
from batchline_workers.xmodel.lowering.writer import MAX_GENERATED_ELEMENTS, Value

# A DPU divides by multiplying and shifting. For these kernels the pair is not the nearest one.
_RECIPROCALS: dict[tuple[int, ...], tuple[int, int]] = {
    (3, 3): (7, 6),
    (5, 5): (10, 8),
    (6, 6): (7, 8),
    (7, 7): (21, 10),
    (14, 14): (21, 12),
}


@rule("pool-fix")
def fixed_pool(piece: Piece, op: Op) -> Value:
    source, window, fix_point = piece.fixed(fields.operand(op)), _window(op), fields.rounded_fix_point(op)
    if name_of(op) != "NONE":
        raise fields.unsupported(op, "nonlinear")
    if fields.choice(op, "type", ("MAX", "AVG")) == "MAX":
        return rescaled(piece.writer, _maximum(piece, source, window), fix_point)
    channels = op.output.shape[-1]
    if channels * math.prod(window.kernel) > MAX_GENERATED_ELEMENTS:
        raise fields.unsupported(op, "kernel")
    multiplier, shift = _reciprocal(window.kernel)
    shift += fields.fix_point(fields.operand(op)) - fix_point
    weights = np.full((channels, 1, *window.kernel), multiplier, np.int8)
    layer = Layer(weights, np.zeros(channels), shift, window, LINEAR, fix_point, groups=channels)
    return convolve(piece, op, source, layer)


@rule("maxpool2d", "maxpool")
def max_pool(piece: Piece, op: Op) -> Value:
    return _maximum(piece, piece.value(fields.operand(op)), _window(op))


@rule("avgpool2d", "avgpool")
def average_pool(piece: Piece, op: Op) -> Value:
    window = _window(op)
    counts_padding = fields.scalar(op, "count_include_pad", int, True)
    counts_overhang = fields.scalar(op, "count_include_invalid", int, True)
    if counts_padding and not counts_overhang and _overhangs(op, window):
        raise fields.unsupported(op, "count_include_invalid")
    source = piece.writer.arranged(piece.writer.real(piece.value(fields.operand(op))), channels_first=True)
    attributes = {"count_include_pad": int(bool(counts_padding)), **window.attributes}
    return piece.writer.apply("AveragePool", source, **attributes)


def _window(op: Op) -> Window:
    batch, _, _, channels = fields.image_shape(op, fields.operand(op))
    window = sliding_window(op)
    fields.check_shape(op, (batch, *op.output.shape[1:3], channels))
    if window.dilations != (1, 1):
        raise fields.unsupported(op, "dilation")
    if any(pad >= size for pad, size in zip(window.pads, window.kernel * 2, strict=True)):
        raise fields.refusal(op, "has a window that holds nothing but padding")
    return window


def _overhangs(op: Op, window: Window) -> bool:
    """Whether a window reaches beyond the padding that the op asks for."""
    return any(window.pads) and any(np.greater(window.pads, stored_window(op).pads))


def _maximum(piece: Piece, source: Value, window: Window) -> Value:
    source = piece.writer.arranged(source, channels_first=True)
    return piece.writer.apply("MaxPool", source, **window.attributes)


def _reciprocal(kernel: tuple[int, ...]) -> tuple[int, int]:
    """The multiplier and the right shift that stand for dividing by the kernel's area."""
    area = math.prod(kernel)
    shifts = range((128 * area - 1).bit_length())
    candidates = [(math.floor(2**shift / area + 0.5), shift) for shift in shifts]
    return _RECIPROCALS.get(kernel) or min(
        candidates, key=lambda pair: abs(pair[0] / 2 ** pair[1] - 1 / area)
    )
