"""Whether a graph that was stored for one row can take any number of them."""

from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering import fields


def has_free_batch(graph: Graph) -> bool:
    """Its stored batch is 1, and no built-in op touches or moves axis 0."""
    computed = (op for op in graph.ops if op not in graph.static)
    return all(op.output.shape[:1] == (1,) and _keeps_rows(graph, op) for op in computed)


def _keeps_rows(graph: Graph, op: Op) -> bool:
    rank = len(op.output.shape)
    sources = op.arguments.get("input", ())
    match op.type:
        case "softmax" | "concat" | "concat-fix":
            return fields.axis(op, rank) != 0
        case "reduction_max" | "reduction_mean" | "reduction_sum":
            return 0 not in fields.axes(op, len(fields.operand(op).output.shape))
        case "transpose":
            return fields.order(op)[0] == 0
        case "matmul":
            left, right = fields.operands(op, count=2)
            if rank == 2 and (op.attributes.get("transpose_a") or right not in graph.static):
                return False
            return all(len(each.output.shape) == rank for each in (left, right) if each not in graph.static)
        case "add" | "mul" | "eltwise-fix" | "depthwise-fix":
            # Broadcasting lines up the last axes.
            return all(len(each.output.shape) == rank for each in sources if each not in graph.static)
    return True
