"""The signature of a loaded ONNX model."""

import re
from collections.abc import Container, Sequence
from typing import Any

import onnx

from batchline_protos.datatypes import DATATYPES
from batchline_protos.errors import SetupError
from batchline_protos.signature import Dimension, Signature, TensorSpec


def read_signature(model: onnx.ModelProto, session: Any, hidden_outputs: Container[str]) -> Signature:
    """The session infers what the file leaves out, but only the file tells a scalar from a free rank."""
    graph = model.graph
    ranked = {
        value.name
        for value in (*graph.input, *graph.output)
        if value.type.tensor_type.HasField("shape")
        or value.type.optional_type.elem_type.tensor_type.HasField("shape")
    }
    required = [_spec("input", value, ranked) for value in session.get_inputs()]
    with_defaults = [
        _spec("input", value, ranked, has_default=True)
        for value in session.get_overridable_initializers()
        if _datatype(value.type)
    ]
    outputs = [
        _spec("output", value, ranked) for value in session.get_outputs() if value.name not in hidden_outputs
    ]
    return Signature((*required, *with_defaults), tuple(dict.fromkeys(outputs)))


def _spec(role: str, value: Any, ranked: Container[str], *, has_default: bool = False) -> TensorSpec:
    datatype = _datatype(value.type)
    if datatype is None:
        raise SetupError(
            f"{role} {value.name!r} is a {value.type}, which the inference protocol can't carry; "
            "export the model with plain tensors there"
        )
    shape = _dimensions(value.shape) if value.shape or value.name in ranked else None
    return TensorSpec(value.name, datatype, shape, has_default or value.type.startswith("optional"))


def _datatype(onnx_type: str) -> str | None:
    element = re.fullmatch(r"(?:optional\()?tensor\((\w+)\)+", onnx_type)
    if element is None:
        return None
    return DATATYPES.get(
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element[1].upper()))
    )


def _dimensions(shape: Sequence[int | str | None]) -> list[Dimension]:
    """Some exporters write one placeholder, such as "?" or "None", for every free axis. It binds no sizes."""

    def dimension(size: int | str | None) -> Dimension:
        if isinstance(size, int):
            return size
        return size if size and size.isidentifier() and size != "None" and shape.count(size) == 1 else -1

    return [dimension(size) for size in shape]
