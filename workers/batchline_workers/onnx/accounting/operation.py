"""The user's nodes and tensors, as they were in one run. They compare by identity."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import onnx

from batchline_protos.datatypes import Shape


@dataclass(eq=False)
class Value:
    name: str
    shape: Shape
    element: int = onnx.TensorProto.UNDEFINED
    static: bool = False
    """It follows from constants and the inputs' shapes."""
    producer: Operation | None = field(default=None, repr=False)
    sized_by: Operation | None = field(default=None, repr=False)
    """The node that made its shape depend on the inputs' values."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def datatype(self) -> str:
        return datatype_name(self.element)


@dataclass(eq=False)
class Operation:
    proto: onnx.NodeProto = field(repr=False)
    opset: int
    inputs: list[Value | None]
    """None for an optional input that is left out."""
    owner: Operation | None = field(default=None, repr=False)
    """The If, Loop or Scan that it is inside."""
    outputs: list[Value] = field(default_factory=list)
    bodies: list[list[Operation]] = field(default_factory=list, repr=False)
    consumers: list[Operation] = field(default_factory=list, repr=False)
    static: bool = False

    @property
    def name(self) -> str:
        return self.proto.name

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value]

    @property
    def producers(self) -> list[Operation]:
        return [value.producer for value in self.operands if value.producer]

    def shape(self, index: int) -> Shape:
        """Of an input. Raises LookupError if it is left out."""
        value = self.inputs[index]
        if value is None:
            raise LookupError(index)
        return value.shape

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (onnx.helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name)
        return next(found, default)


def datatype_name(element: int) -> str:
    if element == onnx.TensorProto.STRING:
        return "string"
    return onnx.helper.tensor_dtype_to_np_dtype(element).name if element else "unknown"
