"""Gives nodes names by which they can be found again in what the runtime reports."""

from collections.abc import Iterator
from contextlib import suppress

import onnx
from onnx import inliner


def name_nodes(model: onnx.ModelProto) -> None:
    """Gives every node, at any depth, a name of its own. The first to have a name keeps it.

    The model's own functions are written out, since the runtime would do that under names of its own.
    """
    if model.functions:
        with suppress(RuntimeError, onnx.checker.ValidationError):
            model.CopyFrom(inliner.inline_local_functions(model))
    nodes = list(all_nodes(model.graph))
    taken = {node.name for node in nodes}
    seen = {""}
    for index, node in enumerate(nodes):
        if node.name in seen:
            name = f"{node.name or node.op_type}_{index}"
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)
        seen.add(node.name)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """In the file's order, each followed by those inside it."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
