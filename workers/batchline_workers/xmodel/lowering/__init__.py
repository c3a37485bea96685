"""Turns an xmodel's ops into an ONNX model that gives the very integers that a DPU would.

`constants` recovers the weights, with `blobs` and `layouts`. The rules in `operators` write each op, and
hand convolutions to `integer_path` where `self_test` allows it, or else to `float_path`. Whatever can't be
run exactly raises SetupError.
"""

from collections.abc import Sequence

import onnx

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.graph import CONSTANT_TYPES, INPUT_TYPES, Graph, Op
from batchline_workers.xmodel.lowering.constants import Constants
from batchline_workers.xmodel.lowering.layouts import refuse_ryzen_ai
from batchline_workers.xmodel.lowering.operators import RULES
from batchline_workers.xmodel.lowering.piece import Piece
from batchline_workers.xmodel.lowering.repairs import repaired
from batchline_workers.xmodel.lowering.rows import has_free_batch
from batchline_workers.xmodel.lowering.self_test import Kernels, exact_kernels

__all__ = [
    "arithmetic",
    "has_free_batch",
    "is_built_in",
    "lower",
    "refuse_ryzen_ai",
    "repaired",
    "static_value",
]


def is_built_in(op: Op) -> bool:
    """False for a custom operator, whose arithmetic has to come from elsewhere."""
    if op.type == "stack":
        return all(operand.type in CONSTANT_TYPES for operand in op.operands)
    return op.type in RULES or op.type in INPUT_TYPES or op.type in CONSTANT_TYPES


def static_value(graph: Graph, op: Op) -> Array:
    """The value of an op in `graph.static`, in its stored shape, and as int8 if it is fixed point."""
    constant = Constants(graph)[op]
    return constant.real if op.output.datatype == "FP32" else constant.values


def lower(graph: Graph, ops: Sequence[Op], *, integer: bool = True, named: bool = False) -> onnx.ModelProto:
    """`ops` are built in, in order, and not inputs. The static ops that they need may be left out.

    The model's inputs and outputs are the tensors of `graph.boundary(ops)`, with their names, shapes and
    types. Axis 0 is "rows" if the batch is free. The model is exact only on the CPU that it was made on,
    unless `integer` is False. If `named`, each node has its op's name, and ONNX Runtime needs them renamed.
    """
    piece = Piece(graph, ops, exact_kernels() if integer else Kernels(), free_batch=has_free_batch(graph))
    for op in ops:
        if op not in graph.static:
            piece.add(op)
            if named:
                piece.writer.name_new_nodes(op.name)
    return piece.writer.finish()


def arithmetic() -> str:
    """How convolutions run on this CPU, in a few words."""
    return str(exact_kernels())
