"""A copy of a model without its weights' values, which is cheap to keep and to infer types on."""

from collections.abc import Mapping
from contextlib import suppress

import onnx

from batchline_protos.datatypes import Shape
from batchline_workers.onnx.analysis.tensors import is_small
from batchline_workers.onnx.graph import all_nodes, subgraphs


def outline(model: onnx.ModelProto) -> onnx.ModelProto:
    source = model.graph
    initializers = [
        each
        if is_small(tuple(each.dims))
        else onnx.TensorProto(name=each.name, data_type=each.data_type, dims=each.dims)
        for each in source.initializer
    ]
    graph = onnx.helper.make_graph(
        source.node, "", source.input, source.output, initializers, None, source.value_info
    )
    graph.sparse_initializer.extend(source.sparse_initializer)
    return onnx.helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=model.opset_import, functions=model.functions
    )


def inferred_types(
    model: onnx.ModelProto, input_shapes: Mapping[str, Shape]
) -> dict[str, onnx.TypeProto.Tensor]:
    """What ONNX can infer of each tensor, at any depth, when the inputs have these shapes."""
    light = outline(model)
    graph, declare = light.graph, onnx.helper.make_tensor_value_info
    for each in graph.input:
        if each.name in input_shapes and each.type.HasField("tensor_type"):
            each.CopyFrom(declare(each.name, each.type.tensor_type.elem_type, input_shapes[each.name]))
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = onnx.shape_inference.infer_shapes(light).graph
    graphs = [graph, *(body for node in all_nodes(graph) for body in subgraphs(node))]
    stored = [declare(each.name, each.data_type, each.dims) for body in graphs for each in body.initializer]
    declared = [value for body in graphs for value in (*body.input, *body.value_info, *body.output)]
    return {value.name: value.type.tensor_type for value in (*stored, *declared)}
