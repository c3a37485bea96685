"""A run of ops on its way to ONNX, and the table of rules that lower them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from batchline_protos.datatypes import Shape
from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.constants import Constants
from batchline_workers.xmodel.lowering.self_test import Kernels
from batchline_workers.xmodel.lowering.writer import FLOAT, INT8, Dtype, Value, Writer

Rule: TypeAlias = Callable[["Piece", Op], Value]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    """A rule checks an op's stored shape against its operands', and writes the nodes that compute it."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


class Piece:
    def __init__(self, graph: Graph, ops: Sequence[Op], kernels: Kernels, *, free_batch: bool) -> None:
        self.graph = graph
        self.kernels = kernels
        self.constants = Constants(graph)
        self._free_batch = free_batch
        self._inputs, self.outputs = graph.boundary(ops)
        self.writer = Writer({op.output.name for op in (*self._inputs, *self.outputs)})
        self._values = {op: self._declare_input(op) for op in self._inputs}
        self._users: dict[Op, list[Op]] = {}
        for op in ops:
            for operand in op.operands:
                self._users.setdefault(operand, []).append(op)

    def add(self, op: Op) -> None:
        if op.type not in RULES:
            raise fields.refusal(op, "is not a built-in operator")
        value = self._values[op] = RULES[op.type](self, op)
        fields.check_fix_point(op, value.fix_point)
        if op in self.outputs:
            is_fixed = _boundary_type(op) is INT8
            value = self.writer.converted(value, INT8) if is_fixed else self.writer.real(value)
            value = self.writer.arranged(value, channels_first=False)
            self.writer.declare_output(op.output.name, value, self._declared_shape(op))

    def value(self, op: Op) -> Value:
        """In whichever form it was made. A static op becomes a constant."""
        if op not in self._values:
            constant = self.constants[op]
            name = self.writer.constant(constant.values, FLOAT)
            self._values[op] = Value(name, FLOAT, constant.fix_point)
        return self._values[op]

    def fixed(self, op: Op) -> Value:
        """The result of an op that must be stored as fixed point."""
        fields.fix_point(op)
        return self.value(op)

    def broadcast_operands(self, op: Op) -> list[Value]:
        """An elementwise op's operands, with their axes in the same order."""
        sources = fields.operands(op)
        fields.check_shape(op, fields.broadcast(op, [source.output.shape for source in sources]))
        return self.arranged_alike(sources)

    def arranged_alike(self, sources: Sequence[Op]) -> list[Value]:
        values = [self.value(source) for source in sources]
        channels_first = any(value.channels_first for value in values) and all(
            len(source.output.shape) == 4 for source in sources
        )
        return [self.writer.arranged(value, channels_first=channels_first) for value in values]

    def sole_user(self, op: Op) -> Op | None:
        users = self._users.get(op, [])
        return users[0] if len(users) == 1 and op not in self.outputs else None

    def reshaped(self, value: Value, shape: Shape) -> Value:
        return self.writer.reshaped(value, (0, *shape[1:]) if self._free_batch else shape)

    def for_each_row(self, value: Value, rank: int) -> Value:
        """Repeats a constant of one row for as many rows as the inputs have."""
        if not self._free_batch:
            return value
        rows = self.writer.node("Shape", self._inputs[0].output.name, end=1)
        sizes = self.writer.node("Concat", rows, self.writer.constant([1] * (rank - 1), np.int64), axis=0)
        return self.writer.apply("Expand", value, sizes)

    def _declare_input(self, op: Op) -> Value:
        dtype = _boundary_type(op)
        value = Value(op.output.name, dtype, fields.fix_point(op) if dtype is INT8 else None)
        self.writer.declare_input(value, self._declared_shape(op))
        return value

    def _declared_shape(self, op: Op) -> tuple[int | str, ...]:
        return ("rows", *op.output.shape[1:]) if self._free_batch else op.output.shape


def _boundary_type(op: Op) -> Dtype:
    if op.output.datatype not in ("INT8", "FP32"):
        raise fields.refusal(op, "gives a type other than 8-bit fixed point or float32")
    if not op.output.name:
        raise fields.refusal(op, "gives a tensor that has no name")
    return INT8 if op.output.datatype == "INT8" else FLOAT
