"""SSD's default boxes, as Caffe's PriorBox layer defines them. They follow from shapes alone."""

import math

import numpy as np

from batchline_protos.datatypes import Shape
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.writer import FLOAT, MAX_GENERATED_ELEMENTS, Value

_SAME_RATIO = 1e-6
_DEFAULT_VARIANCE = 0.1
_MAX_SIZES = 64


@rule("priorbox")
def priorbox(piece: Piece, op: Op) -> Value:
    """One row of corners (x1, y1, x2, y2) as fractions of the image, and one of their variances."""
    fields.check_shape(op, true_shape(op))
    (_, rows, columns, _), (_, height, width, _) = (
        fields.image_shape(op, each) for each in fields.operands(op)
    )
    boxes = np.array(_box_sizes(op))

    steps = fields.sizes(op, "step")
    if len(steps) > 2:
        raise fields.unsupported(op, "step")
    step = np.array(steps if steps and all(steps) else [width / columns, height / rows])
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    centres = ((cells + fields.scalar(op, "offset", float)) * step)[:, :, None]
    corners = np.concatenate([centres - boxes / 2, centres + boxes / 2], axis=-1) / [
        width,
        height,
        width,
        height,
    ]
    if fields.scalar(op, "clip", int):
        corners = corners.clip(0, 1)

    variances = fields.sizes(op, "variance") or [_DEFAULT_VARIANCE]
    if len(variances) not in (1, 4):
        raise fields.unsupported(op, "variance")
    both = np.stack(np.broadcast_arrays(corners, variances)).reshape(op.output.shape)
    if not np.abs(both).max() < np.finfo(FLOAT).max:
        raise fields.refusal(op, "has boxes that are not finite")
    return piece.for_each_row(Value(piece.writer.constant(both, FLOAT), FLOAT), both.ndim)


def true_shape(op: Op) -> Shape:
    features, _ = fields.operands(op, count=2)
    _, rows, columns, _ = fields.image_shape(op, features)
    corners = rows * columns * len(_box_sizes(op)) * 4
    if 2 * corners > MAX_GENERATED_ELEMENTS:
        raise fields.refusal(op, f"would have more than {MAX_GENERATED_ELEMENTS} elements")
    return 1, 2, corners


def _box_sizes(op: Op) -> list[tuple[float, float]]:
    """The width and height of each box of a cell, in pixels."""
    smallest, largest = fields.sizes(op, "min_sizes"), fields.sizes(op, "max_sizes")
    if not 0 < len(smallest) <= _MAX_SIZES:
        raise fields.unsupported(op, "min_sizes")
    if len(largest) not in (0, len(smallest)):
        raise fields.unsupported(op, "max_sizes")
    stretches = [math.sqrt(ratio) for ratio in _aspect_ratios(op)]
    boxes = []
    for index, size in enumerate(smallest):
        boxes.append((size, size))
        if largest:
            between = math.sqrt(size * largest[index])
            boxes.append((between, between))
        boxes += [(size * stretch, size / stretch) for stretch in stretches]
    return boxes


def _aspect_ratios(op: Op) -> list[float]:
    """Without repeats, and without the square."""
    listed = fields.sizes(op, "aspect_ratio")
    if len(listed) > _MAX_SIZES or not all(listed):
        raise fields.unsupported(op, "aspect_ratio")
    ratios = [1.0]
    for ratio in listed:
        if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
            ratios += [ratio, 1 / ratio] if fields.scalar(op, "flip", int) else [ratio]
    return ratios[1:]
