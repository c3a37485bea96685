"""Runs a graph on symbolic tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from batchline_workers.onnx.analysis.nodes import Node, UnprovenError, operator_name
from batchline_workers.onnx.analysis.operators import RULES
from batchline_workers.onnx.analysis.tensors import Tensor, stored


@dataclass(frozen=True)
class Step:
    node: Node
    result: Tensor


@dataclass(frozen=True)
class Trace:
    inputs: Mapping[str, Tensor]
    steps: Sequence[Step]
    """One for each output of each node, in the order in which they can be computed."""
    outputs: Mapping[str, Tensor]


def trace(model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> Trace:
    """`inputs` take the place of initializers of the same name."""
    scope = {**_initializers(model.graph), **inputs}
    taken = list(_run_model(model, scope))
    return Trace(inputs, taken, {output.name: scope[output.name] for output in model.graph.output})


def steps(model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> Iterator[Step]:
    """Those of `trace`, for as far as it gets before it raises."""
    return _run_model(model, {**_initializers(model.graph), **inputs})


def _run_model(model: onnx.ModelProto, scope: dict[str, Tensor]) -> Iterator[Step]:
    for function in model.functions:
        if operator_name(function.domain, function.name) in RULES:
            raise UnprovenError(f"the model has its own definition of {function.name}")
    opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    return _run(model.graph, scope, opsets)


def _initializers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    dense = {proto.name: stored(proto) for proto in graph.initializer}
    return dense | {proto.values.name: Tensor(tuple(proto.dims)) for proto in graph.sparse_initializer}


def _in_order(graph: onnx.GraphProto, scope: Mapping[str, Tensor]) -> Iterator[onnx.NodeProto]:
    """ONNX Runtime accepts unsorted graphs, and its own tools write them."""
    waiting: dict[str, list[onnx.NodeProto]] = {}
    pending = list(reversed(graph.node))
    while pending:
        proto = pending.pop()
        if missing := next((name for name in proto.input if name and name not in scope), None):
            waiting.setdefault(missing, []).append(proto)
            continue
        yield proto
        for name in proto.output:
            pending += waiting.pop(name, [])
    if waiting:
        raise UnprovenError(f"nothing in the graph makes {next(iter(waiting))!r}")


def _run(graph: onnx.GraphProto, scope: dict[str, Tensor], opsets: Mapping[str, int]) -> Iterator[Step]:
    for proto in _in_order(graph, scope):
        inputs = [scope[name] if name else None for name in proto.input]
        node = Node(proto, opsets[proto.domain or "ai.onnx"], inputs)
        if node.operator == "If":
            branch = _branch_taken(node)
            inner = scope | _initializers(branch)
            yield from _run(branch, inner, opsets)
            results = [inner[output.name] for output in branch.output]
        else:
            results = _apply(node)
            yield from (
                Step(node, result) for name, result in zip(proto.output, results, strict=False) if name
            )
        scope.update(zip(proto.output, results, strict=False))


def _branch_taken(node: Node) -> onnx.GraphProto:
    condition = node.input(0).constant
    if condition is None:
        raise node.refusal("chooses its branch at run time")
    branch: onnx.GraphProto = node.attribute("then_branch" if condition.item() else "else_branch")
    return branch


def _apply(node: Node) -> list[Tensor]:
    rule = RULES.get(node.operator)
    if rule is None:
        raise node.refusal("is not an operator that is known to keep rows apart")
    try:
        made = rule(node)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise node.refusal(f"is used in a way that the analysis can't follow ({error})") from error
    results = [made] if isinstance(made, Tensor) else list(made)
    if any(node.proto.output[len(results) :]):
        raise node.refusal("has an output that the analysis doesn't know")
    return results
