"""What a graph shows of the values at its inputs and outputs."""

import onnx
from onnx import external_data_helper, numpy_helper

_KEEP_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def table_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that indexes stored tables, as token ids do, the size of the smallest."""
    producers = _producers(graph)
    stored = {tensor.name: tensor.dims for tensor in graph.initializer}
    inputs = {value.name for value in graph.input}
    sizes: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "Gather":
            table = _origin(node.input[0], producers, {"Cast", "DequantizeLinear", "Identity"})
            indices = _origin(node.input[1], producers, _KEEP_VALUES)
            if table in stored and indices in inputs:
                size = stored[table][next((each.i for each in node.attribute if each.name == "axis"), 0)]
                sizes[indices] = min(size, sizes.get(indices, size))
    return sizes


def output_steps(graph: onnx.GraphProto) -> dict[str, float]:
    """For each quantized output, the distance between two of its values."""
    producers = _producers(graph)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    steps = {}
    for output in graph.output:
        node = producers.get(_origin(output.name, producers, _KEEP_VALUES))
        if node and (node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear")):
            steps[output.name] = 1.0
        elif node and node.op_type == "DequantizeLinear":
            scale = stored.get(node.input[1])
            if scale and not external_data_helper.uses_external_data(scale):
                steps[output.name] = float(numpy_helper.to_array(scale).max())
    return steps


def _producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def _origin(name: str, producers: dict[str, onnx.NodeProto], through: set[str]) -> str:
    while name in producers and producers[name].op_type in through:
        name = producers[name].input[0]
    return name
