"""Conversions to and from fixed point, and arithmetic on it, element by element."""

from dataclasses import replace
from functools import reduce

from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import activations, fields, integer_path
from batchline_workers.xmodel.lowering.activations import LINEAR, MAX_FRACTION_BITS, rescaled, rounded
from batchline_workers.xmodel.lowering.formats import SHIFTS, Format
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.writer import Value, Writer

_ADDER_FRACTION_BITS = 7
"""How many more bits than its coarsest input a DPU's adder keeps."""
_MAX_ADDENDS = 256
"""Each takes up to 16 of a float's 24 bits."""


@rule("fix", "float2fix")
def to_fixed_point(piece: Piece, op: Op) -> Value:
    writer, source, target = piece.writer, piece.value(fields.same_shape_operand(op)), Format.of(op)
    if source.fix_point is not None and target.round_mode == "DPU_ROUND":
        return rescaled(writer, source, target.fix_point)
    scaled = writer.scaled(writer.real(source), target.fix_point)
    if target.round_mode == "PY3_ROUND":
        whole = writer.apply("Round", scaled)
    elif target.round_mode == "STD_ROUND":
        magnitude = writer.apply("Floor", _plus_half(writer, writer.apply("Abs", scaled)))
        whole = writer.apply("Mul", magnitude, writer.apply("Sign", scaled))
    else:
        whole = _plus_half(writer, scaled)
    return replace(writer.floored(whole, target.fix_point), non_negative=source.non_negative)


def _plus_half(writer: Writer, value: Value) -> Value:
    """Rounds down to halves first, since in float32 the number just under 0.5, plus 0.5, is 1."""
    halves = writer.apply("Floor", writer.scaled(value, 1))
    return writer.apply("Add", writer.scaled(halves, -1), 0.5)


@rule("fix2float")
def to_float(piece: Piece, op: Op) -> Value:
    """Whatever needs the real numbers scales the integers then."""
    source = piece.fixed(fields.same_shape_operand(op))
    return replace(source, fix_point=fields.integer(op, "fix_point", SHIFTS, source.fix_point))


@rule("hard-sigmoid-fix")
def hard_sigmoid(piece: Piece, op: Op) -> Value:
    source, table = piece.fixed(fields.same_shape_operand(op)), activations.hard_sigmoid_table(op)
    return activations.looked_up(piece.writer, source, table, fields.rounded_fix_point(op))


@rule("eltwise-fix", "depthwise-fix")
def fixed_arithmetic(piece: Piece, op: Op) -> Value:
    fix_points = [fields.fix_point(source) for source in fields.operands(op)]
    if max(abs(fields.rounded_fix_point(op) - each) for each in fix_points) > MAX_FRACTION_BITS // 2:
        raise fields.refusal(op, "has fix points too far apart to be computed exactly")
    kind = fields.choice(op, "type", ("ADD", "MUL"), "ADD" if op.type == "eltwise-fix" else "MUL")
    return (_sum if kind == "ADD" else _product)(piece, op, fix_points)


def _sum(piece: Piece, op: Op, fix_points: list[int]) -> Value:
    writer, activation, target = piece.writer, activations.activation_of(op), fields.fix_point(op)
    values = piece.broadcast_operands(op)
    if len(values) > _MAX_ADDENDS:
        raise fields.refusal(op, f"has more than {_MAX_ADDENDS} operands")
    finest = min(max(fix_points), min(fix_points) + _ADDER_FRACTION_BITS)
    addends = [(value, target - fix_point) for value, fix_point in zip(values, fix_points, strict=True)]
    suit_bytes = [value.non_negative and shift in integer_path.ADDEND_SHIFTS for value, shift in addends]
    if piece.kernels.can_add and suit_bytes == [True, True] and finest == max(fix_points):
        return integer_path.add(writer, addends, activation, target)

    terms = [
        writer.scaled(writer.apply("Floor", writer.scaled(value, finest - fix_point)), target - finest)
        if fix_point > finest
        else writer.scaled(value, target - fix_point)
        for value, fix_point in zip(values, fix_points, strict=True)
    ]
    total = reduce(lambda total, term: writer.apply("Add", total, term), terms)
    return rounded(writer, total, finest - target, activation, target)


def _product(piece: Piece, op: Op, fix_points: list[int]) -> Value:
    fields.operands(op, count=2)
    if activations.name_of(op) != "NONE":
        raise fields.unsupported(op, "nonlinear")
    writer, (left, right) = piece.writer, piece.broadcast_operands(op)
    shift = fields.fix_point(op) - sum(fix_points)
    # Sixteen bits either way already leave only zeros or saturated values.
    product = writer.apply("Mul", writer.scaled(left, max(-16, min(shift, 16))), writer.scaled(right, 0))
    return rounded(writer, product, 16, LINEAR, fields.fix_point(op))
