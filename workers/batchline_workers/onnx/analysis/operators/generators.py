"""Operators that make tensors out of attributes and sizes."""

import numpy as np

from batchline_workers.onnx.analysis.dims import Dim, is_size, opaque, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.layout import expanded
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import MAX_KNOWN_ELEMENTS, Tensor, known, stored, whole


@rule("Constant")
def constant(node: Node) -> Tensor:
    name = node.proto.attribute[0].name
    value = node.attribute(name)
    if name == "value":
        return stored(value)
    if name == "sparse_value":
        return Tensor(tuple(value.dims))
    if name.startswith("value_string"):
        return Tensor(np.shape(value))
    return known(np.array(value, np.int64 if name.startswith("value_int") else np.float32))


@rule("Shape")
def shape(node: Node) -> Tensor:
    return known(np.array(node.input(0).shape[node.attribute("start") : node.attribute("end")], object))


@rule("Size")
def size(node: Node) -> Tensor:
    return known(np.array(volume(node.input(0).shape), object))


@rule("ConstantOfShape", copies=True)
def constant_of_shape(node: Node) -> Tensor:
    proto = node.attribute("value")
    value = np.zeros(1, np.float32) if proto is None else stored(proto).value
    return expanded(Tensor(()) if value is None else known(value.reshape(())), tuple(node.sizes(0, "shape")))


@rule("Range")
def range_(node: Node) -> Tensor:
    (start,), (limit,), (delta,) = (node.sizes(index, "bounds") for index in range(3))
    count: Dim
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int):
        count = len(range(start, limit, delta))
        if count <= MAX_KNOWN_ELEMENTS:
            return known(np.arange(start, limit, delta))
    elif start == 0 and delta == 1 and is_size(limit):
        return Tensor((limit,), ramp={0: 1}, counted=[0])
    else:
        count = opaque("range", start, limit, delta)
    return Tensor((count,), whole(node.input(0), node.input(2)))
