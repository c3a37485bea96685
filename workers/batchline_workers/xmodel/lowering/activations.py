"""The activations that are fused into fixed-point ops, and the single rounding that follows them."""

from dataclasses import dataclass, replace

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.formats import HIGHEST, LOWEST, SHIFTS, dpu_round
from batchline_workers.xmodel.lowering.writer import DOUBLE, FLOAT, INT8, Value, Writer

# Of a significand's 24 or 53 bits, a result that doesn't saturate takes 8 before the point.
_FLOAT_FRACTION_BITS = 16
MAX_FRACTION_BITS = 45

_NAMES = ("NONE", "RELU", "PRELU", "LEAKYRELU", "RELU6", "HSIGMOID", "HSWISH")
_LEAKY_SLOPE = 26 / 256
_SIX, _FIX_POINT_OF_SIX = 96, 4
_ONE_SIXTH = 2731  # At fix point 14.

CODES = np.arange(256).astype(np.uint8).view(np.int8).astype(np.float64)
"""Every 8-bit value, in the order of a table that they index: the negative ones count from the end."""


@dataclass(frozen=True)
class Activation:
    lowest: int = LOWEST
    highest: int = HIGHEST
    slope: float = 1.0
    """Multiplies negative values before they are rounded."""

    @property
    def fraction_bits(self) -> int:
        """How many bits after the point it adds to a value."""
        return self.slope.as_integer_ratio()[1].bit_length() - 1


LINEAR, RELU = Activation(), Activation(lowest=0)


def name_of(op: Op) -> str:
    return fields.choice(op, "nonlinear", _NAMES, "NONE")


def activation_of(op: Op) -> Activation:
    match name_of(op):
        case "NONE":
            return LINEAR
        case "RELU":
            return RELU
        # At finer fix points AMD's simulator and its CPU runner disagree.
        case "RELU6" if fields.fix_point(op) <= _FIX_POINT_OF_SIX:
            return Activation(0, _SIX)
        case "LEAKYRELU":
            if fields.scalar(op, "LEAKYRELU_alpha", float, _LEAKY_SLOPE) != _LEAKY_SLOPE:
                raise fields.unsupported(op, "LEAKYRELU_alpha")
            return Activation(slope=_LEAKY_SLOPE)
        case "PRELU":
            numerator = fields.integer(op, "prelu_in", range(HIGHEST + 1))
            shift = fields.integer(op, "prelu_shift", range(numerator.bit_length(), 16))
            return Activation(slope=numerator / (1 << shift))
    raise fields.unsupported(op, "nonlinear")


def rounded(
    writer: Writer, exact: Value, fraction_bits: int, activation: Activation, fix_point: int
) -> Value:
    """`exact` is in units of the result, with at most `fraction_bits` bits after the point."""
    if fraction_bits + activation.fraction_bits > _FLOAT_FRACTION_BITS:
        exact = writer.converted(exact, DOUBLE)
    if activation.slope != 1 and exact.dtype is FLOAT:
        exact = writer.apply("LeakyRelu", exact, alpha=activation.slope)
    elif activation.slope != 1:
        exact = writer.apply("Max", exact, writer.apply("Mul", exact, activation.slope))
    return writer.floored(writer.apply("Add", exact, 0.5), fix_point, activation.lowest, activation.highest)


def hard_sigmoid_table(op: Op) -> Array:
    three = 3 * 2.0 ** fields.integer(op, "hsigmoid_in", range(-8, 16))
    shift = fields.integer(op, "shift_hsigmoid", SHIFTS)
    return dpu_round(np.maximum(_ONE_SIXTH * (CODES + three), 0) * 2.0**-shift)


def hard_swish_table(op: Op) -> Array:
    return dpu_round(CODES * hard_sigmoid_table(op) * 2.0 ** -fields.integer(op, "shift_hswish", SHIFTS))


def looked_up(writer: Writer, value: Value, table: Array, fix_point: int) -> Value:
    """`table` holds the result for each of CODES."""
    indices = writer.converted(writer.converted(value, INT8), np.int32)
    name = writer.node("Gather", writer.constant(table, INT8), indices.name)
    return Value(name, INT8, fix_point, value.channels_first, non_negative=bool(table.min() >= 0))


def rescaled(writer: Writer, value: Value, fix_point: int) -> Value:
    """A fixed-point value at another fix point."""
    shift = fix_point - (value.fix_point or 0)
    if not shift:
        return value
    # Nine bits either way already leave only zeros or saturated values.
    exact = writer.scaled(value, max(-9, min(shift, 9)))
    return replace(rounded(writer, exact, 9, LINEAR, fix_point), non_negative=value.non_negative)
