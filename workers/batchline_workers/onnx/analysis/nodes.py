"""A node as the operator rules see it, and the refusal that names it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from batchline_workers.onnx.analysis.dims import Dim
from batchline_workers.onnx.analysis.tensors import Tensor


class UnprovenError(Exception):
    """The proof stops here. The message is a clause for people."""


def operator_name(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Tensor | None]
    """None for an optional input that is left out."""

    @cached_property
    def operator(self) -> str:
        return operator_name(self.proto.domain, self.proto.op_type)

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def refusal(self, predicate: str) -> UnprovenError:
        name, outputs = self.proto.name, self.proto.output
        subject = f"node {name!r}" if name else f"the node that makes {next(filter(None, outputs), '')!r}"
        return UnprovenError(f"{subject} ({self.proto.op_type}) {predicate}")

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return onnx.helper.get_attribute_value(attribute)
        return default

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Tensor:
        tensor = self.optional(index)
        if tensor is None:
            raise self.refusal(f"lacks its input {index}")
        return tensor

    def sizes(self, index: int, name: str) -> list[Dim]:
        """A list of perhaps symbolic numbers, which older opsets give as the attribute `name`."""
        tensor = self.optional(index)
        if tensor is None:
            listed = self.attribute(name, [])
            return listed if isinstance(listed, list) else [listed]
        if tensor.value is None:
            raise self.refusal(f"takes its {name} from values that are known only at run time")
        return list(tensor.value.ravel().tolist())

    def integers(self, index: int, name: str) -> list[int]:
        values = self.sizes(index, name)
        integers = [value for value in values if isinstance(value, int)]
        if len(integers) < len(values):
            raise self.refusal(f"takes its {name} from a size that varies")
        return integers
