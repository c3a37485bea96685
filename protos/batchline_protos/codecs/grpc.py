"""The messages of gRPC inference, with raw or typed contents."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from batchline_protos.codecs.elements import narrowed, shaped
from batchline_protos.codecs.raw import decode_raw, encode_raw
from batchline_protos.codecs.requests import REPEATED, about, own_parameters, read_output_parameters
from batchline_protos.datatypes import DATATYPES, DTYPES, Array, Tensors, dtype_of
from batchline_protos.errors import InvalidInputError
from batchline_protos.messages import Parameter, Parameters, Reply, Request
from batchline_protos.schemas import message_class

InferRequest = message_class("inference.ModelInferRequest")
InferResponse = message_class("inference.ModelInferResponse")

# Each datatype's field, and the datatype of that field. BF16 has none.
_TYPED_FIELDS = {
    "BOOL": ("bool_contents", "BOOL"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "INT32")),
    "INT64": ("int64_contents", "INT64"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "UINT32")),
    "UINT64": ("uint64_contents", "UINT64"),
    **dict.fromkeys(("FP16", "FP32"), ("fp32_contents", "FP32")),
    "FP64": ("fp64_contents", "FP64"),
    "BYTES": ("bytes_contents", "BYTES"),
}


def parse(message_type: Any, payload: bytes | memoryview) -> Any:
    try:
        return message_type.FromString(payload)
    except DecodeError:
        raise InvalidInputError(f"the message is not a valid {message_type.DESCRIPTOR.name}") from None


def decode_request(message: Any) -> Request:
    buffers = message.raw_input_contents
    if buffers and len(buffers) != len(message.inputs):
        raise InvalidInputError(
            f"expected raw_input_contents for each of {len(message.inputs)} inputs, got {len(buffers)}"
        )
    tensors: Tensors = {}
    input_parameters = {}
    for index, item in enumerate(message.inputs):
        name = item.name
        try:
            if name in tensors:
                raise InvalidInputError(REPEATED)
            if item.parameters and (parameters := _decode_parameters(item.parameters)):
                input_parameters[name] = parameters
            if not buffers:
                tensors[name] = _decode_typed(item)
            elif item.HasField("contents") and item.contents.ListFields():
                raise InvalidInputError("expected contents or raw_input_contents, got both")
            else:
                tensors[name] = decode_raw(buffers[index], dtype_of(item.datatype), tuple(item.shape))
        except InvalidInputError as error:
            raise about("input", name, error) from None
    outputs = tuple([output.name for output in message.outputs])
    request = Request(tensors, outputs, message.id, _decode_parameters(message.parameters), input_parameters)
    if outputs:
        for output in message.outputs:
            if output.parameters:
                read_output_parameters(request, output.name, _values(output.parameters))
    return request


def encode_reply(response: Any, reply: Reply, *, raw: bool, typed: bool) -> None:
    """Fills `response`. A reply with a BF16 tensor is raw, whatever was asked."""
    if typed and any(DATATYPES[tensor.dtype] not in _TYPED_FIELDS for tensor in reply.outputs.values()):
        raw, typed = True, False
    for name, value in reply.parameters.items():
        setattr(response.parameters[name], _parameter_field(value), value)
    response.parameters["device"].string_param = reply.device
    for name, tensor in reply.outputs.items():
        datatype = DATATYPES[tensor.dtype]
        output = response.outputs.add(name=name, datatype=datatype, shape=tensor.shape)
        if raw:
            response.raw_output_contents.append(encode_raw(tensor))
        if typed:
            getattr(output.contents, _TYPED_FIELDS[datatype][0]).extend(tensor.ravel().tolist())


def parameter_fields(parameters: Parameters) -> dict[str, dict[str, Parameter]]:
    """Parameters in the form that a message's constructor takes."""
    return {name: {_parameter_field(value): value} for name, value in parameters.items()}


def _decode_typed(item: Any) -> Array:
    dtype = dtype_of(item.datatype)
    if item.datatype not in _TYPED_FIELDS:
        raise InvalidInputError(f"expected {item.datatype} in raw_input_contents, got typed contents")
    field, wide = _TYPED_FIELDS[item.datatype]
    for filled, _ in item.contents.ListFields():
        if filled.name != field:
            raise InvalidInputError(f"expected {item.datatype} values in {field}, got them in {filled.name}")
    values = getattr(item.contents, field)
    flat = np.array(list(values) if dtype.hasobject else values, DTYPES[wide])
    return shaped(narrowed(flat, dtype), tuple(item.shape))


def _decode_parameters(parameters: Mapping[str, Any]) -> Parameters:
    return own_parameters(_values(parameters))


def _values(parameters: Mapping[str, Any]) -> Parameters:
    chosen = ((name, value, value.WhichOneof("parameter_choice")) for name, value in parameters.items())
    return {name: getattr(value, field) for name, value, field in chosen if field}


def _parameter_field(value: Parameter) -> str:
    if isinstance(value, bool):
        return "bool_param"
    if isinstance(value, int):
        return "int64_param" if value < 1 << 63 else "uint64_param"
    return "double_param" if isinstance(value, float) else "string_param"
