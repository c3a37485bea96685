"""The values of static ops, worked out in NumPy at load."""

import math
from dataclasses import dataclass

import numpy as np

from batchline_protos.datatypes import DTYPES, Array
from batchline_workers.xmodel.graph import CONSTANT_TYPES, Graph, Op, Subgraph
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.blobs import Blobs
from batchline_workers.xmodel.lowering.formats import Format

RESHAPING_TYPES = ("reshape", "reshape-fix", "flatten", "squeeze", "identity", "upload", "download")


@dataclass(frozen=True)
class Constant:
    values: Array
    fix_point: int | None = None
    """Set where the values are int8 in fixed point, even if the file treats them as floats."""

    @property
    def real(self) -> Array:
        return np.asarray(self.values.astype(np.float32) * np.float32(2.0 ** -(self.fix_point or 0)))


class Constants:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._owners = {op: subgraph for subgraph in graph.dpu_subgraphs for op in subgraph.ops}
        self._blobs: dict[Subgraph, Blobs] = {}
        self._known: dict[Op, Constant] = {}

    def __getitem__(self, op: Op) -> Constant:
        if op not in self._graph.static:
            raise fields.refusal(op, "is computed from the input, where only a constant is supported")
        # No recursion, since a file may hold a chain of any length.
        pending = [op]
        while pending:
            if missing := [
                each for each in pending[-1].arguments.get("input", ()) if each not in self._known
            ]:
                pending += missing
            elif (ready := pending.pop()) not in self._known:
                self._known[ready] = self._evaluate(ready)
        return self._known[op]

    def bias_shift(self, bias: Op, sum_fix_point: int, bias_fix_point: int) -> int:
        """The left shift that aligns a bias with the sums that it is added to."""
        nominal = sum_fix_point - bias_fix_point
        blobs = self._blobs_holding(bias)
        return blobs.bias_shift(bias, nominal) if blobs else nominal

    def _blobs_holding(self, op: Op) -> Blobs | None:
        subgraph = self._owners.get(op)
        if op.type != "const-fix" or op.attributes.get("data") or subgraph is None:
            return None
        if subgraph not in self._blobs:
            self._blobs[subgraph] = Blobs(subgraph)
        return self._blobs[subgraph]

    def _evaluate(self, op: Op) -> Constant:
        if blobs := self._blobs_holding(op):
            return Constant(blobs.read(op), fields.fix_point(op))
        if op.type in CONSTANT_TYPES:
            return _stored(op)
        if op.type == "stack":
            return self._stacked(op)
        if op.type not in ("fix", "float2fix", "fix2float", "transpose", *RESHAPING_TYPES):
            raise fields.refusal(op, "has only constants as operands, and can't be worked out at load")
        source = self._known[fields.operand(op)]
        fields.check_size(op, fields.operand(op))
        if op.type in ("fix", "float2fix"):
            target = Format.of(op)
            source = Constant(target.quantize(source.real), target.fix_point)
        elif op.type == "transpose":
            source = Constant(source.values.transpose(fields.order(op)), source.fix_point)
        fields.check_fix_point(op, source.fix_point)
        return Constant(source.values.reshape(op.output.shape), source.fix_point)

    def _stacked(self, op: Op) -> Constant:
        parts = [self._known[source] for source in fields.operands(op)]
        shapes = {part.values.shape for part in parts}
        if len(shapes) > 1 or len(parts) * parts[0].values.size != math.prod(op.output.shape):
            raise fields.refusal(op, f"can't make the shape {list(op.output.shape)} of its operands")
        fields.check_fix_point(op, None)
        arrays = [part.values if part.fix_point is None else part.real for part in parts]
        return Constant(np.stack(arrays, fields.axis(op, arrays[0].ndim + 1)).reshape(op.output.shape))


def _stored(op: Op) -> Constant:
    if op.output.datatype is None:
        raise fields.refusal(op, "is of a type other than 8-bit fixed point, float32 or int32")
    dtype, data = DTYPES[op.output.datatype], fields.scalar(op, "data", bytes)
    if len(data) != math.prod(op.output.shape) * dtype.itemsize:
        raise fields.refusal(
            op, f"holds {len(data)} bytes, which don't fit its shape {list(op.output.shape)}"
        )
    values = np.frombuffer(data, dtype).reshape(op.output.shape)
    return Constant(values, fields.fix_point(op) if op.output.datatype == "INT8" else None)
