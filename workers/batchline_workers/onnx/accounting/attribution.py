"""Says where each of the user's nodes ran, including those that the runtime fused into others.

The runtime doesn't tell what it fused. A node that has vanished is given to a neighbour that could have
absorbed it, or else to a newly named node that could. Those on the CPU choose first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from batchline_workers.onnx.accounting.arithmetic import is_heavy
from batchline_workers.onnx.accounting.evidence import RuntimeNode
from batchline_workers.onnx.accounting.operation import Operation
from batchline_workers.onnx.accounting.origins import Origins

_NO_WORK = {"Identity", "Dropout"}
_TAIL = "BatchNormalization Add Sum Mul Relu LeakyRelu Clip Sigmoid HardSigmoid HardSwish Tanh QuantizeLinear"
_NORM = "ReduceMean Sub Pow Add Sqrt Div Mul Cast LayerNormalization"
_GELU = "Div Erf Add Mul Pow Tanh Sigmoid Cast Gelu"


@dataclass(frozen=True)
class _Fusion:
    """The operators that a runtime node can be made of."""

    core: frozenset[str]
    before: frozenset[str]
    after: frozenset[str]


_FUSIONS = {
    op: _Fusion(frozenset(core.split()), frozenset(before.split()), frozenset(after.split()))
    for ops, core, before, after in (
        ("Conv FusedConv NhwcFusedConv QLinearConv", "Conv", "Pad DequantizeLinear", _TAIL),
        ("Gemm FusedGemm QGemm", "MatMul Gemm", "Transpose DequantizeLinear", f"{_TAIL} Transpose Reshape"),
        ("FusedMatMul", "MatMul", "Transpose Mul Div Cast", "Mul Div"),
        ("MaxPool AveragePool", "", "Pad", ""),
        ("LayerNormalization SimplifiedLayerNormalization SkipLayerNormalization", "", _NORM, _NORM),
        ("Gelu BiasGelu FastGelu QuickGelu", "", _GELU, _GELU),
        ("RMSNormalization", "", _NORM, _NORM),
        ("HardSigmoid HardSwish", "", "Add Clip Div Mul HardSigmoid", "Add Clip Div Mul HardSigmoid"),
        ("Split", "", "", "Gather Slice"),
    )
    for op in ops.split()
}


@dataclass(frozen=True)
class Seat:
    node: RuntimeNode
    host: Operation | None = None
    """The user's node into which this one was fused."""


def attribute(operations: Sequence[Operation], nodes: Sequence[RuntimeNode]) -> dict[Operation, Seat]:
    """Leaves out what the runtime folded or removed."""
    origins = Origins(operations)
    exact = {node.name for node in nodes}
    seats: dict[Operation, Seat] = {}
    unnamed = []
    for node in sorted(nodes, key=lambda node: not node.on_cpu):
        origin = origins.of(node)
        if origin is None or (origin.name != node.name and origin.name in exact):
            unnamed.append(node)
        else:
            seats.setdefault(origin, Seat(node))
    # A known fusion is better evidence than an operator that might hold anything.
    for origin, seat in sorted(seats.items(), key=lambda pair: pair[1].node.op not in _FUSIONS):
        if seat.node.op in _FUSIONS or seat.node.op != origin.op:
            _absorb_neighbours(origin, seat.node, seats)
    _share_out(operations, unnamed, seats)
    return seats


def _absorb_neighbours(origin: Operation, node: RuntimeNode, seats: dict[Operation, Seat]) -> None:
    fusion = _FUSIONS.get(node.op)
    if fusion and not fusion.core and origin.op == node.op and fusion.before == fusion.after:
        return  # The user's own LayerNormalization or Gelu, which is no pattern of smaller nodes.
    pending, seen = [origin], {origin}
    while pending:
        for neighbour, is_before in _neighbours(pending.pop()):
            if neighbour in seen or neighbour in seats or neighbour.static:
                continue
            if neighbour.op not in _NO_WORK:
                allowed = (fusion.before if is_before else fusion.after) if fusion else None
                if not (_may_hold(node, neighbour) if allowed is None else neighbour.op in allowed):
                    continue
                seats[neighbour] = Seat(node, origin)
            seen.add(neighbour)
            pending.append(neighbour)


def _neighbours(operation: Operation) -> Iterator[tuple[Operation, bool]]:
    yield from ((each, True) for each in operation.producers)
    yield from ((each, False) for each in operation.consumers)


def _share_out(
    operations: Sequence[Operation], unnamed: Sequence[RuntimeNode], seats: dict[Operation, Seat]
) -> None:
    kinds = {
        (node.op, node.on_cpu, node.output_shapes if node.is_glue else None, _inlined(node)): node
        for node in unnamed
    }
    for operation in operations:
        if operation in seats or operation.static or operation.op in _NO_WORK:
            continue
        around = seats.get(operation.owner) if operation.owner else None
        holder = next((node for node in kinds.values() if _may_hold(node, operation)), None)
        if holder := holder or (around.node if around and not around.node.on_cpu else None):
            seats[operation] = Seat(holder)


def _inlined(node: RuntimeNode) -> str:
    """The operator whose definition this node is a part of, where the runtime wrote one out."""
    return node.name.split("_")[2] if node.name.startswith("_inlfunc_") else ""


def _may_hold(node: RuntimeNode, operation: Operation) -> bool:
    if written_out := _inlined(node):
        return operation.op == written_out
    if node.is_glue:
        shapes = tuple(value.shape for value in operation.outputs)
        return operation.op == node.op and (node.output_shapes == shapes or not node.on_cpu)
    if fusion := _FUSIONS.get(node.op):
        return operation.op in {node.op, *fusion.core, *fusion.before, *fusion.after}
    if onnx.defs.has(node.op) and not is_heavy(node.op):
        return operation.op == node.op
    # On a device, this may be a whole compiled partition.
    return is_heavy(node.op) or not is_heavy(operation.op) or not node.on_cpu
