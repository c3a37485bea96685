"""Convolutions and matrix products, fixed-point or float."""

from dataclasses import dataclass, replace

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import activations, fields, float_path, integer_path
from batchline_workers.xmodel.lowering.activations import LINEAR, RELU, Activation
from batchline_workers.xmodel.lowering.constants import Constant
from batchline_workers.xmodel.lowering.formats import SHIFTS, Format
from batchline_workers.xmodel.lowering.layer import Layer
from batchline_workers.xmodel.lowering.operators.floating import matrix_product
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.self_test import Kind
from batchline_workers.xmodel.lowering.windows import Window, sliding_window, transposed_window
from batchline_workers.xmodel.lowering.writer import Value

_TABLES = {"HSIGMOID": activations.hard_sigmoid_table, "HSWISH": activations.hard_swish_table}


@dataclass(frozen=True)
class _Filter:
    weights: Constant
    """As OIHW."""
    bias: Op | None
    window: Window
    groups: int = 1
    transposed: bool = False


def convolve(piece: Piece, op: Op, source: Value, layer: Layer) -> Value:
    """On the fastest path that is exact."""
    weight_type = piece.kernels.weight_types.get(Kind(layer.groups > 1, source.non_negative))
    if weight_type and integer_path.can_convolve(layer):
        return integer_path.convolve(piece.writer, source, layer, weight_type)
    result = float_path.convolve(piece.writer, source, layer) if layer.shift in SHIFTS else None
    if result is None:
        raise fields.refusal(op, "has sums too long, or fix points too far apart, to be computed exactly")
    return result


@rule("conv2d-fix", "depthwise-conv2d-fix", "transposed-conv2d-fix")
def fixed_convolution(piece: Piece, op: Op) -> Value:
    source, filter_ = piece.fixed(fields.operand(op)), _filter(piece, op)
    for constant in (*op.arguments["weights"], *op.arguments.get("bias", ())):
        fields.fix_point(constant)
    fix_point = fields.rounded_fix_point(op)
    if table := _TABLES.get(activations.name_of(op)):
        first = _exactly(piece, op, source, filter_, LINEAR, fields.integer(op, "hsigmoid_in", SHIFTS))
        return activations.looked_up(piece.writer, first, table(op), fix_point)
    return _exactly(piece, op, source, filter_, activations.activation_of(op), fix_point)


@rule("conv2d", "depthwise-conv2d", "transposed-conv2d")
def float_convolution(piece: Piece, op: Op) -> Value:
    source, filter_ = piece.value(fields.operand(op)), _filter(piece, op)
    if ending := _quantized_ending(piece, op, source, filter_):
        return _exactly(piece, op, source, filter_, *ending)
    return float_path.convolution(
        piece.writer,
        piece.writer.arranged(piece.writer.real(source), channels_first=True),
        filter_.weights.real,
        piece.constants[filter_.bias].real if filter_.bias else None,
        filter_.window,
        filter_.groups,
        filter_.transposed,
    )


@rule("matmul")
def matmul(piece: Piece, op: Op) -> Value:
    """A quantized dense layer is a convolution of one pixel."""
    product = matrix_product(piece, op)
    left, right = fields.operands(op)
    if len(op.output.shape) != 2 or right not in piece.graph.static or op.attributes.get("transpose_a"):
        return product
    matrix, source = piece.constants[right], piece.value(left)
    weights = matrix.values if op.attributes.get("transpose_b") else matrix.values.T
    filter_ = _Filter(replace(matrix, values=weights[:, :, None, None]), fields.bias(op), Window((1, 1)))
    if not (ending := _quantized_ending(piece, op, source, filter_)):
        return product
    pixel = piece.reshaped(source, (op.output.shape[0], 1, 1, weights.shape[1]))
    return piece.reshaped(_exactly(piece, op, pixel, filter_, *ending), op.output.shape)


def _filter(piece: Piece, op: Op) -> _Filter:
    batch, _, _, channels = fields.image_shape(op, fields.operand(op))
    stored = fields.operand(op, "weights")
    outputs, height, width, inputs = fields.image_shape(op, stored)
    transposed, depthwise = op.type.startswith("transposed"), op.type.startswith("depthwise")
    window = transposed_window(op) if transposed else sliding_window(op)
    if depthwise:
        groups, order, fits = channels, (3, 0, 1, 2), (outputs, inputs) == (1, channels)
    else:
        groups = fields.integer(op, "group", range(1, 2), 1)
        order, fits = (0, 3, 1, 2), inputs == channels
    if not fits or window.kernel != (height, width):
        raise fields.refusal(
            op,
            f"has weights of shape {list(stored.output.shape)}, which don't fit {channels} channels and a "
            f"kernel of {list(window.kernel)}",
        )
    fields.check_shape(op, (batch, *op.output.shape[1:3], channels if depthwise else outputs))
    weights = piece.constants[stored]
    return _Filter(
        replace(weights, values=weights.values.transpose(order)), fields.bias(op), window, groups, transposed
    )


def _quantized_ending(piece: Piece, op: Op, source: Value, filter_: _Filter) -> tuple[Activation, int] | None:
    """The activation and the fix point of a float layer that the quantizer has put between `fix` ops.
    Applying them early is safe, since they change nothing when they are applied again."""
    if source.fix_point is None or filter_.weights.fix_point is None:
        return None
    if filter_.bias and (
        filter_.bias not in piece.graph.static or piece.constants[filter_.bias].fix_point is None
    ):
        return None
    activation, user = LINEAR, piece.sole_user(op)
    if user and user.type == "relu":
        activation, user = RELU, piece.sole_user(user)
    if user and user.type == "fix" and (target := Format.of(user)).round_mode == "DPU_ROUND":
        return activation, target.fix_point
    return None


def _exactly(
    piece: Piece, op: Op, source: Value, filter_: _Filter, activation: Activation, fix_point: int
) -> Value:
    """The source, the weights and the bias are all fixed point."""
    sum_fix_point = (source.fix_point or 0) + (filter_.weights.fix_point or 0)
    weights = filter_.weights.values
    bias: Array = np.zeros(len(weights))
    if filter_.bias:
        stored = piece.constants[filter_.bias]
        shift = piece.constants.bias_shift(filter_.bias, sum_fix_point, stored.fix_point or 0)
        bias = stored.values * 2.0**shift
    layer = Layer(
        weights,
        bias,
        sum_fix_point - fix_point,
        filter_.window,
        activation,
        fix_point,
        filter_.groups,
        filter_.transposed,
    )
    return convolve(piece, op, source, layer)
