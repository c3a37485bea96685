"""Corrects the one mistake that real files are known to hold."""

from collections.abc import Mapping
from dataclasses import replace

from batchline_protos.datatypes import Shape
from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.operators.priorbox import true_shape
from batchline_workers.xmodel.reader import MAX_TENSOR_ELEMENTS


def repaired(graph: Graph) -> Graph:
    """Toolchain 1.2 counted a `priorbox`'s cells as if its input were NCHW. Returns a graph in which those
    ops, and the `concat` that joins them, have their true shapes. Any other graph is returned as it is."""
    shapes = {op: true_shape(op) for op in graph.ops if op.type == "priorbox" and _is_miscounted(op)}
    if not shapes:
        return graph
    copies: dict[Op, Op] = {}
    for op in graph.ops:
        shape = shapes.get(op) or _joined_shape(op, shapes) or op.output.shape
        arguments = {role: tuple(copies[each] for each in sources) for role, sources in op.arguments.items()}
        copies[op] = replace(op, output=replace(op.output, shape=shape), arguments=arguments)
    subgraphs = (replace(each, ops=tuple(copies[op] for op in each.ops)) for each in graph.subgraphs)
    return replace(graph, ops=tuple(copies.values()), subgraphs=tuple(subgraphs))


def _is_miscounted(op: Op) -> bool:
    corners = true_shape(op)[2]
    _, rows, _, channels = fields.operands(op)[0].output.shape
    return rows != channels and op.output.shape == (1, 2, corners // rows * channels)


def _joined_shape(op: Op, shapes: Mapping[Op, Shape]) -> Shape | None:
    if op.type != "concat" or shapes.keys().isdisjoint(op.operands):
        return None
    corners = sum(shapes.get(each, each.output.shape or (1,))[-1] for each in op.operands)
    return (1, 2, corners) if 2 * corners <= MAX_TENSOR_ELEMENTS else None
