"""What an xmodel's compiler gave to the DPU, and what it left to the CPU."""

import math
from contextlib import suppress

from msgspec.structs import replace

from batchline_protos.placement import Placement
from batchline_workers.onnx.accounting.ledger import Entry, Reason, placement_of
from batchline_workers.xmodel.graph import INPUT_TYPES, Graph, Op
from batchline_workers.xmodel.lowering import is_built_in

_TRANSFERS = ("upload", "download")
_CONVERSIONS = ("fix2float", "float2fix", "fix")


def compiled_placement(graph: Graph) -> Placement:
    """From the file alone, so nothing has been compared with the CPU."""
    on_dpu = {op for subgraph in graph.dpu_subgraphs for op in subgraph.ops}
    entries: dict[Op, Entry] = {}
    for position, op in enumerate(graph.ops):
        counted = not (op in graph.static or op.type in INPUT_TYPES or op.type in _TRANSFERS)
        reason = _reason(op) if counted and op not in on_dpu else None
        after = [entries[operand] for operand in op.operands]
        entries[op] = Entry(op.name, op.type, position, _arithmetic(op), after, reason, counted)
    placement = placement_of(list(entries.values()))
    return replace(placement, device="dpu", error=None, partitions=len(graph.dpu_subgraphs))


def _arithmetic(op: Op) -> int:
    """A multiplication with its addition counts as two. Channels are the last axis."""
    given = math.prod(op.output.shape)
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):
        source = op.arguments["input"][0].output.shape
        if "matmul" in op.type or "inner-product" in op.type:
            return 2 * given * source[-2 if op.attributes.get("transpose_a") else -1]
        if "conv" in op.type:
            weights = op.arguments["weights"][0].output.shape
            # Each position, on the side that the kernel is laid over, meets every weight once.
            positions = source[:-1] if "transposed" in op.type else op.output.shape[:-1]
            return 2 * math.prod(positions) * math.prod(weights)
        if "pool" in op.type:
            return max(given, given * math.prod(map(int, op.attributes["kernel"])))
    return max([given, *(math.prod(operand.output.shape) for operand in op.operands)])


def _reason(op: Op) -> Reason:
    message = op.attributes.get("partition_msg") or op.attributes.get("error_msg")
    if isinstance(message, str) and message.strip():
        return Reason(" ".join(message.split()), inferred=False)
    if op.type in _CONVERSIONS:
        return Reason("it converts between fixed point and float, which only the CPU does", fix="")
    if not is_built_in(op):
        return Reason(f"{op.type} is a custom operator, which no DPU has")
    if op.output.datatype == "FP32":
        return Reason(f"the compiler left this {op.type} in float32; a DPU computes only in fixed point")
    shapes = ", ".join(str(list(operand.output.shape)) for operand in op.operands)
    window = f", with kernel {op.attributes['kernel']}" if "kernel" in op.attributes else ""
    return Reason(f"the compiler did not give this DPU a {op.type} on {shapes}{window}")
