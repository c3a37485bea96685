"""What an ONNX graph does last to one of its outputs."""

from pathlib import Path

import onnx

_KEEPS_VALUES = ("Identity", "Cast", "Reshape", "Squeeze", "Flatten", "QuantizeLinear", "DequantizeLinear")


def gives_probabilities(path: Path, output: str) -> bool:
    return _last_operator(path, output) in ("Softmax", "Sigmoid")


def gives_logits(path: Path, output: str) -> bool:
    """Whether it ends in a linear layer."""
    return _last_operator(path, output) in ("Gemm", "MatMul", "Conv")


def _last_operator(path: Path, output: str) -> str:
    """The last that does more than add a bias."""
    graph = onnx.load(path, load_external_data=False).graph
    makers = {name: node for node in graph.node for name in node.output}
    while node := makers.pop(output, None):
        computed = [name for name in node.input if name in makers]
        if node.op_type in _KEEPS_VALUES:
            output = node.input[0]
        elif node.op_type == "Add" and len(computed) == 1 and makers[computed[0]].op_type == "MatMul":
            output = computed[0]
        else:
            return str(node.op_type.removeprefix("QLinear"))
    return ""
