"""What an ONNX graph does last to one of its outputs."""

from pathlib import Path

import onnx

_KEEPS_VALUES = ("Identity", "Cast", "Reshape", "Squeeze", "Flatten", "QuantizeLinear", "DequantizeLinear")


def gives_probabilities(path: Path, output: str) -> bool:
    graph = onnx.load(path, load_external_data=False).graph
    makers = {name: node for node in graph.node for name in node.output}
    while (node := makers.pop(output, None)) and node.op_type in _KEEPS_VALUES:
        output = node.input[0]
    return node is not None and node.op_type.removeprefix("QLinear") in ("Softmax", "Sigmoid")
