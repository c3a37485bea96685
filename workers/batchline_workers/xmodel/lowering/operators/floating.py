"""Float operators. Those that sum or call a maths library may differ from AMD's in their last bits."""

from dataclasses import replace
from functools import reduce

import numpy as np

from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.piece import Piece, rule
from batchline_workers.xmodel.lowering.writer import Value

_FUNCTIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh"}
_REDUCTIONS = {"reduction_max": "ReduceMax", "reduction_mean": "ReduceMean", "reduction_sum": "ReduceSum"}


@rule("relu")
def relu(piece: Piece, op: Op) -> Value:
    source = piece.value(fields.same_shape_operand(op))
    if source.non_negative:
        return source
    return replace(piece.writer.apply("Relu", piece.writer.real(source)), non_negative=True)


@rule("relu6")
def relu6(piece: Piece, op: Op) -> Value:
    return piece.writer.apply("Clip", _real(piece, fields.same_shape_operand(op)), 0, 6)


@rule("leaky-relu")
def leaky_relu(piece: Piece, op: Op) -> Value:
    source = _real(piece, fields.same_shape_operand(op))
    return piece.writer.apply("LeakyRelu", source, alpha=fields.scalar(op, "alpha", float))


@rule(*_FUNCTIONS)
def function(piece: Piece, op: Op) -> Value:
    return piece.writer.apply(_FUNCTIONS[op.type], _real(piece, fields.same_shape_operand(op)))


@rule("softmax")
def softmax(piece: Piece, op: Op) -> Value:
    source = _stored(piece, fields.same_shape_operand(op))
    return piece.writer.apply("Softmax", source, axis=fields.axis(op, len(op.output.shape)))


@rule("add", "mul")
def arithmetic(piece: Piece, op: Op) -> Value:
    terms = [replace(piece.writer.real(term), non_negative=False) for term in piece.broadcast_operands(op)]
    return reduce(lambda total, term: piece.writer.apply(op.type.title(), total, term), terms)


@rule(*_REDUCTIONS)
def reduction(piece: Piece, op: Op) -> Value:
    shape = fields.operand(op).output.shape
    axes = fields.axes(op, len(shape))
    if fields.scalar(op, "keep_dims", int, False):
        fields.check_shape(op, [1 if axis in axes else size for axis, size in enumerate(shape)])
    else:
        fields.check_shape(op, [size for axis, size in enumerate(shape) if axis not in axes] or [1])
    # A maximum can be taken of the integers themselves.
    source = (
        piece.value(fields.operand(op)) if op.type == "reduction_max" else _real(piece, fields.operand(op))
    )
    listed = piece.writer.constant([source.axis(axis) for axis in axes], np.int64)
    return piece.reshaped(piece.writer.apply(_REDUCTIONS[op.type], source, listed), op.output.shape)


def matrix_product(piece: Piece, op: Op) -> Value:
    factors, shapes = [], []
    for source, flag in zip(fields.operands(op, count=2), ("transpose_a", "transpose_b"), strict=True):
        factor, order = _stored(piece, source), list(range(len(source.output.shape)))
        if fields.scalar(op, flag, int, False):
            order[-2:] = reversed(order[-2:])
            factor = piece.writer.apply("Transpose", factor, perm=order)
        factors.append(factor)
        shapes.append([source.output.shape[axis] for axis in order])
    left, right = shapes
    if min(len(left), len(right)) < 2 or left[-1] != right[-2]:
        raise fields.refusal(op, f"can't multiply the shapes {left} and {right}")
    fields.check_shape(op, (*fields.broadcast(op, [left[:-2], right[:-2]]), left[-2], right[-1]))
    product = piece.writer.apply("MatMul", *factors)
    bias = fields.bias(op)
    return piece.writer.apply("Add", product, _stored(piece, bias)) if bias else product


def _real(piece: Piece, op: Op) -> Value:
    return replace(piece.writer.real(piece.value(op)), non_negative=False)


def _stored(piece: Piece, op: Op) -> Value:
    return piece.writer.arranged(_real(piece, op), channels_first=False)
