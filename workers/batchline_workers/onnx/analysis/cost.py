"""Whether the work that a graph does is set by its inputs' shapes alone."""

import onnx

from batchline_workers.onnx.analysis.dims import variable
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.tensors import Tensor
from batchline_workers.onnx.analysis.trace import trace

_STRING = onnx.TensorProto.STRING
_FIRST_IR_WITH_OPTIONAL_INPUTS = 4


def cost_follows_shape(model: onnx.ModelProto) -> bool:
    """Never raises. A graph can be traced only if every size in it follows from its inputs' shapes."""
    graph = model.graph
    constants = {
        proto.name for proto in graph.initializer if model.ir_version < _FIRST_IR_WITH_OPTIONAL_INPUTS
    }
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in constants}
    if _stores_strings(graph) or any(
        t.elem_type == _STRING or not t.HasField("shape") for t in inputs.values()
    ):
        return False
    try:
        steps = trace(model, {name: _input(name, declared) for name, declared in inputs.items()}).steps
        return not any(_makes_strings(step.node) or _work_follows_values(step.node) for step in steps)
    except Exception:
        return False


def _input(name: str, declared: onnx.TypeProto.Tensor) -> Tensor:
    return Tensor(
        tuple(
            dim.dim_value if dim.dim_value > 0 else variable(dim.dim_param or f"axis {axis} of {name!r}")
            for axis, dim in enumerate(declared.shape.dim)
        )
    )


def _stores_strings(graph: onnx.GraphProto) -> bool:
    return any(proto.data_type == _STRING for proto in graph.initializer) or any(
        _stores_strings(attribute.g)
        for node in graph.node
        if node.op_type == "If"
        for attribute in node.attribute
    )


def _makes_strings(node: Node) -> bool:
    return node.attribute("to") == _STRING or any(
        attribute.name.endswith(("_string", "_strings")) or attribute.t.data_type == _STRING
        for attribute in node.proto.attribute
    )


def _work_follows_values(node: Node) -> bool:
    if node.operator in ("RNN", "GRU", "LSTM"):
        return node.optional(4) is not None  # The sequences' lengths.
    if node.operator == "Mod":
        return bool(node.attribute("fmod"))  # C's fmod takes a step for each bit of the quotient.
    # How much a selection compares and moves depends on the order of its elements.
    return node.operator == "TopK" or node.operator.startswith("ai.onnx.ml.TreeEnsemble")
