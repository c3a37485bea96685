"""Operators that move elements about, in whichever form they find them."""

from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.activations import rescaled
from batchline_workers.xmodel.lowering.constants import RESHAPING_TYPES
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.writer import FLOAT, UINT8, Value


@rule(*RESHAPING_TYPES)
def reshape(piece: Piece, op: Op) -> Value:
    """The stored shape stands in for whatever attributes or operands describe it."""
    source = fields.operand(op)
    fields.check_size(op, source)
    value = piece.value(source)
    return value if source.output.shape == op.output.shape else piece.reshaped(value, op.output.shape)


@rule("transpose")
def transpose(piece: Piece, op: Op) -> Value:
    source = piece.writer.arranged(piece.value(fields.operand(op)), channels_first=False)
    return piece.writer.apply("Transpose", source, perm=fields.order(op))


@rule("concat", "concat-fix")
def concat(piece: Piece, op: Op) -> Value:
    writer, sources, shape = piece.writer, fields.operands(op), op.output.shape
    axis = fields.axis(op, len(shape))
    for source in sources:
        given = source.output.shape
        if len(given) != len(shape) or given[:axis] + given[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
            raise fields.refusal(op, f"can't join the shape {list(given)} into {list(shape)} on axis {axis}")
    fields.check_shape(
        op, (*shape[:axis], sum(each.output.shape[axis] for each in sources), *shape[axis + 1 :])
    )

    parts = piece.arranged_alike(sources)
    if op.type == "concat-fix":
        for source in sources:
            fields.fix_point(source)
        parts = [rescaled(writer, part, fields.rounded_fix_point(op)) for part in parts]
    elif len({part.fix_point for part in parts}) > 1:
        parts = [writer.real(part) for part in parts]
    dtypes = {part.dtype for part in parts}
    dtype = UINT8 if UINT8 in dtypes else FLOAT if FLOAT in dtypes else parts[0].dtype
    signed = not all(part.non_negative for part in parts)
    parts = [writer.converted(part, dtype, signed=signed) for part in parts]
    parts = [
        piece.for_each_row(part, len(shape)) if source in piece.graph.static else part
        for source, part in zip(sources, parts, strict=True)
    ]
    return writer.apply("Concat", *parts, axis=parts[0].axis(axis))


@rule("tile-fix")
def depth_to_space(piece: Piece, op: Op) -> Value:
    if not fields.scalar(op, "reverse", int):
        raise fields.unsupported(op, "reverse")
    batch, height, width, channels = fields.image_shape(op, fields.operand(op))
    side = fields.integer(op, "stride", range(1, channels + 1))
    depth = channels // side**2
    fields.check_shape(op, (batch, height * side, width * side, depth))
    fields.check_size(op, fields.operand(op))
    blocks = piece.reshaped(piece.fixed(fields.operand(op)), (batch, height, width, side, side * depth))
    return piece.reshaped(piece.writer.apply("Transpose", blocks, perm=(0, 1, 3, 2, 4)), op.output.shape)
