"""Resizing of images, with TensorFlow's coordinates, which are worked out in float32."""

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.activations import rescaled
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.writer import FLOAT, Value, Writer

_HEIGHT, _WIDTH = 1, 2
_MAX_SIDE = 1 << 16


@rule("upsample-fix")
def fixed_resize(piece: Piece, op: Op) -> Value:
    if _mode(op) != "NEAREST":
        raise fields.unsupported(op, "mode")
    result = _nearest(piece.writer, op, piece.fixed(fields.operand(op)))
    return rescaled(piece.writer, result, fields.rounded_fix_point(op))


@rule("resize")
def resize(piece: Piece, op: Op) -> Value:
    source = piece.value(fields.operand(op))
    return (_nearest if _mode(op) == "NEAREST" else _bilinear)(piece.writer, op, source)


def _mode(op: Op) -> str:
    batch, _, _, channels = fields.image_shape(op, fields.operand(op))
    _, height, width, _ = fields.image_shape(op, op)
    fields.check_shape(op, (batch, height, width, channels))
    if max(height, width, *fields.operand(op).output.shape[1:3]) > _MAX_SIDE:
        raise fields.refusal(op, f"has an image with a side of more than {_MAX_SIDE} pixels")
    return fields.choice(op, "mode", ("NEAREST", "BILINEAR"))


def _nearest(writer: Writer, op: Op, source: Value) -> Value:
    sizes = fields.operand(op).output.shape
    rounding = 0.5 if op.attributes.get("align_corners") else 0
    picks = {
        axis: np.minimum(np.floor(_coordinates(op, axis).astype(np.float64) + rounding), sizes[axis] - 1)
        for axis in (_HEIGHT, _WIDTH)
    }
    factors = {axis: len(picked) // sizes[axis] for axis, picked in picks.items()}
    if all(np.array_equal(picks[axis], np.arange(sizes[axis]).repeat(factors[axis])) for axis in picks):
        scales = writer.constant([1, 1, *factors.values()], FLOAT)
        source = writer.arranged(source, channels_first=True)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return writer.apply("Resize", source, "", scales, **modes)
    for axis in _shrinking_first(op):
        source = _gathered(writer, source, axis, picks[axis])
    return source


def _bilinear(writer: Writer, op: Op, source: Value) -> Value:
    result = writer.arranged(writer.real(source), channels_first=False)
    for axis in _shrinking_first(op):
        last = fields.operand(op).output.shape[axis] - 1
        at = _coordinates(op, axis) - FLOAT(0.5 if op.attributes.get("half_pixel_centers") else 0)
        before, after = (
            _gathered(writer, result, axis, side(at).clip(0, last)) for side in (np.floor, np.ceil)
        )
        weights = writer.constant((at - np.floor(at)).reshape(-1, *[1] * (3 - axis)), FLOAT)
        result = writer.apply("Add", before, writer.apply("Mul", writer.apply("Sub", after, before), weights))
    return result


def _shrinking_first(op: Op) -> tuple[int, int]:
    """Width goes first, as in AMD's runner, unless the image would then be larger than at either end."""
    (_, height, width, _), (_, new_height, new_width, _) = fields.operand(op).output.shape, op.output.shape
    return (_HEIGHT, _WIDTH) if new_width > width and new_height < height else (_WIDTH, _HEIGHT)


def _coordinates(op: Op, axis: int) -> Array:
    size, count = fields.operand(op).output.shape[axis], op.output.shape[axis]
    corner = int(bool(fields.scalar(op, "align_corners", int, False)) and count > 1)
    centre = 0.5 if fields.scalar(op, "half_pixel_centers", int, False) else 0
    return (np.arange(count, dtype=FLOAT) + centre) * (FLOAT(size - corner) / FLOAT(count - corner))


def _gathered(writer: Writer, source: Value, axis: int, indices: Array) -> Value:
    return writer.apply("Gather", source, writer.constant(indices, np.int64), axis=source.axis(axis))
