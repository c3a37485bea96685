"""Gives nodes names by which they can be found again in what the runtime reports."""

import onnx

from batchline_workers.onnx.graph import all_nodes, inline_functions


def name_nodes(model: onnx.ModelProto) -> None:
    """Gives every node, at any depth, a name of its own. The first to have a name keeps it.

    The model's own functions are written out, since the runtime would do that under names of its own.
    """
    inline_functions(model)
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
