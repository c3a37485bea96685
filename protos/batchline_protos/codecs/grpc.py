"""The messages of gRPC inference, with raw or typed contents."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Struct

from batchline_protos.codecs.effort import MAX_QUICK_BYTES, declares_many_strings
from batchline_protos.codecs.elements import narrowed, shaped
from batchline_protos.codecs.protobuf import Fields, bytes_in, field_prefix, field_spans, tag
from batchline_protos.codecs.raw import raw_reader, raw_view
from batchline_protos.codecs.requests import REPEATED, about, own_parameters, read_output_parameters
from batchline_protos.datatypes import DATATYPES, DTYPES, Array, DType, Shape, Tensors, dtype_of
from batchline_protos.errors import InvalidInputError
from batchline_protos.messages import NOTHING, Parameter, Parameters, Reply, Request
from batchline_protos.schemas import message_class

InferRequest = message_class("inference.ModelInferRequest")
InferResponse = message_class("inference.ModelInferResponse")
_StreamResponse = message_class("inference.ModelStreamInferResponse")


def _tag(message: str, field: str) -> int:
    return tag(message_class(f"inference.{message}").DESCRIPTOR.fields_by_name[field].number)


_REQUEST_ID = _tag("ModelInferRequest", "id")
_RAW_INPUT = _tag("ModelInferRequest", "raw_input_contents")
_RESPONSE_ID = _tag("ModelInferResponse", "id")
_RAW_OUTPUT = _tag("ModelInferResponse", "raw_output_contents")
_STREAMED_RESPONSE = _tag("ModelStreamInferResponse", "infer_response")
# The library only copies these, however long they are.
_COPIED_CONTENTS: Fields = {
    _tag("ModelInferRequest", "inputs"): {
        _tag("ModelInferRequest.InferInputTensor", "contents"): {
            _tag("InferTensorContents", f"{kind}_contents"): {} for kind in ("fp32", "fp64", "bytes")
        }
    }
}
_FINAL = InferResponse(parameters={"triton_final_response": {"bool_param": True}}).SerializeToString()
_MAX_QUICK_FIELDS = 1024
_MAX_CACHED = 512
_MAX_CACHED_BYTES = 4 << 10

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


class _Layout(NamedTuple):
    inputs: list[tuple[str, Callable[[Any], Array]]]
    """Each input's name, and what reads its raw bytes or its typed message."""
    template: Request
    """Has all but the tensors and the id."""


class Envelope:
    """A request apart from its id and its raw tensors, which is the part that repeats."""

    def __init__(self, message: Any) -> None:
        self.message = message
        self.model_name: str = message.model_name
        self.model_version: str = message.model_version
        self.is_typed = bool(message.inputs) and not message.raw_input_contents

    @cached_property
    def layout(self) -> _Layout:
        message = self.message
        if (buffers := len(message.raw_input_contents)) and buffers != len(message.inputs):
            raise InvalidInputError(
                f"expected raw_input_contents for each of {len(message.inputs)} inputs, got {buffers}"
            )
        inputs: dict[str, Callable[[Any], Array]] = {}
        input_parameters = {}
        for item in message.inputs:
            name = item.name
            try:
                if name in inputs:
                    raise InvalidInputError(REPEATED)
                if item.parameters and (parameters := _decode_parameters(item.parameters)):
                    input_parameters[name] = parameters
                if buffers and item.HasField("contents") and item.contents.ListFields():
                    raise InvalidInputError("expected contents or raw_input_contents, got both")
                dtype, shape = dtype_of(item.datatype), tuple(item.shape)
                inputs[name] = (
                    raw_reader(dtype, shape).read if buffers else partial(_decode_typed, dtype, shape)
                )
            except InvalidInputError as error:
                raise about("input", name, error) from None
        outputs = tuple([output.name for output in message.outputs])
        template = Request({}, outputs, "", _decode_parameters(message.parameters), input_parameters)
        for output in message.outputs:
            if output.parameters:
                read_output_parameters(template, output.name, _values(output.parameters))
        if buffers:
            # Unlike a tuple, a string remembers its hash.
            template.shapes_key = repr([(item.name, item.datatype, *item.shape) for item in message.inputs])
        return _Layout(list(inputs.items()), template)


class _Pattern(Struct, gc=False):
    """Where a request's id and raw tensors lie. It fits any request of its length with the same `fixed`."""

    envelope: Envelope
    fixed: list[tuple[slice, bytes]]
    request_id: slice | None
    buffers: list[slice]


_patterns_by_length: dict[int, _Pattern] = {}


def parse_request(payload: bytes | memoryview) -> tuple[Envelope, str, Sequence[Any]]:
    """The envelope, the id, and each input's contents. Raw ones are as a rule slices of the payload."""
    if pattern := _patterns_by_length.get(len(payload)):
        for place, expected in pattern.fixed:
            if payload[place] != expected:
                pattern = None
                break
    if pattern := pattern or _new_pattern(payload):
        try:
            request_id = str(payload[pattern.request_id], "utf-8") if pattern.request_id else ""
            return pattern.envelope, request_id, [payload[place] for place in pattern.buffers]
        except UnicodeError:
            pass
    message = parse(InferRequest, payload)
    return Envelope(message), message.id, message.raw_input_contents or message.inputs


def is_slow_to_read(payload: bytes | memoryview) -> bool:
    """For a request of over MAX_QUICK_BYTES. Raises InvalidInputError if it is plainly no request."""
    view = memoryview(payload)
    spans = field_spans(view, _MAX_QUICK_FIELDS) or []
    rest = [view[start:end] for field_tag, start, _, end in spans if field_tag != _RAW_INPUT]
    if len(rest) == len(spans):
        return len(view) - bytes_in(view, _COPIED_CONTENTS) > MAX_QUICK_BYTES
    if sum(map(len, rest)) > MAX_QUICK_BYTES:
        return True
    return declares_many_strings(parse(InferRequest, b"".join(rest)).inputs)


def _new_pattern(payload: bytes | memoryview) -> _Pattern | None:
    """None unless the request is raw and ordinary."""
    ids: list[slice] = []
    buffers: list[slice] = []
    fixed, rest = [], []
    fixed_start = rest_bytes = 0
    for field_tag, start, value, end in field_spans(payload) or ():
        if field_tag in (_RAW_INPUT, _REQUEST_ID):
            (buffers if field_tag == _RAW_INPUT else ids).append(slice(value, end))
            fixed.append(slice(fixed_start, value))
            fixed_start = end
        else:
            rest.append(slice(start, end))
            rest_bytes += end - start
    if not buffers or len(ids) > 1 or rest_bytes > _MAX_CACHED_BYTES:
        return None
    if fixed_start < len(payload):
        fixed.append(slice(fixed_start, None))
    if len(_patterns_by_length) >= _MAX_CACHED:
        _patterns_by_length.clear()
    pattern = _patterns_by_length[len(payload)] = _Pattern(
        _raw_envelope(b"".join([payload[place] for place in rest]), len(buffers)),
        [(place, bytes(payload[place])) for place in fixed],
        ids[0] if ids else None,
        buffers,
    )
    return pattern


@lru_cache(_MAX_CACHED)
def _raw_envelope(fields: bytes, buffers: int) -> Envelope:
    return Envelope(parse(InferRequest, fields + field_prefix(_RAW_INPUT, 0) * buffers))


def decode_request(envelope: Envelope, request_id: str, contents: Sequence[Any]) -> Request:
    inputs, template = envelope.layout
    tensors: Tensors = {}
    try:
        for name, read in inputs:
            tensors[name] = read(contents[len(tensors)])
    except InvalidInputError as error:
        raise about("input", name, error) from None
    request = Request(
        tensors, template.outputs, request_id, NOTHING, NOTHING, template.shapes_key, template.classes
    )
    # A worker may change what it is given, and the template serves other callers too.
    if template.parameters:
        request.parameters = dict(template.parameters)
    if template.input_parameters:
        request.input_parameters = {name: dict(own) for name, own in template.input_parameters.items()}
    return request


def encode_reply(
    model: str,
    version: str,
    request_id: str,
    reply: Reply,
    form: str,
    adapt_typed: Callable[[Any], None] | None = None,
) -> list[bytes | memoryview]:
    """The pieces of a response. `form` is "raw", "typed" or "both", but a reply with a BF16 tensor is raw
    whatever was asked."""
    outputs = reply.outputs
    if form != "raw" and any(DATATYPES[tensor.dtype] not in _TYPED_FIELDS for tensor in outputs.values()):
        form = "raw"
    pieces: list[bytes | memoryview] = [_response_head(model, version, reply.device)]
    if reply.parameters:
        pieces.insert(0, InferResponse(parameters=parameter_fields(reply.parameters)).SerializeToString())
    if request_id:
        encoded_id = request_id.encode()
        pieces += field_prefix(_RESPONSE_ID, len(encoded_id)), encoded_id
    if form != "raw":
        pieces.append(_typed_outputs(outputs, adapt_typed))
    if form != "typed":
        for name, tensor in outputs.items():
            contents = raw_view(tensor)
            described = name if form == "raw" else None
            pieces += _raw_output_head(described, tensor.dtype, tensor.shape, len(contents)), contents
    return pieces


def streamed_reply(pieces: Sequence[bytes | memoryview]) -> bytes:
    length = sum(map(len, pieces)) + len(_FINAL)
    return b"".join([field_prefix(_STREAMED_RESPONSE, length), *pieces, _FINAL])


def streamed_error(request_id: str, message: str) -> bytes:
    error: bytes = _StreamResponse(error_message=message).SerializeToString()
    return error + streamed_reply([InferResponse(id=request_id).SerializeToString()])


@lru_cache(_MAX_CACHED)
def _response_head(model: str, version: str, device: str) -> bytes:
    response = InferResponse(model_name=model, model_version=version)
    response.parameters["device"].string_param = device
    return bytes(response.SerializeToString())


@lru_cache(_MAX_CACHED)
def _raw_output_head(name: str | None, dtype: DType, shape: Shape, nbytes: int) -> bytes:
    """With no name, the output is described elsewhere."""
    response = InferResponse()
    if name is not None:
        response.outputs.add(name=name, datatype=DATATYPES[dtype], shape=shape)
    return bytes(response.SerializeToString()) + field_prefix(_RAW_OUTPUT, nbytes)


def _typed_outputs(outputs: Tensors, adapt: Callable[[Any], None] | None) -> bytes:
    response = InferResponse()
    for name, tensor in outputs.items():
        datatype = DATATYPES[tensor.dtype]
        output = response.outputs.add(name=name, datatype=datatype, shape=tensor.shape)
        getattr(output.contents, _TYPED_FIELDS[datatype][0]).extend(tensor.ravel().tolist())
    if adapt:
        adapt(response)
    return bytes(response.SerializeToString())


def parameter_fields(parameters: Parameters) -> dict[str, dict[str, Parameter]]:
    """Parameters in the form that a message's constructor takes."""
    return {name: {_parameter_field(value): value} for name, value in parameters.items()}


def _decode_typed(dtype: DType, shape: Shape, item: Any) -> Array:
    if item.datatype not in _TYPED_FIELDS:
        raise InvalidInputError(f"expected {item.datatype} in raw_input_contents, got typed contents")
    field, wide = _TYPED_FIELDS[item.datatype]
    for filled, _ in item.contents.ListFields():
        if filled.name != field:
            raise InvalidInputError(f"expected {item.datatype} values in {field}, got them in {filled.name}")
    values = getattr(item.contents, field)
    flat = np.array(list(values) if dtype.hasobject else values, DTYPES[wide])
    return shaped(narrowed(flat, dtype), shape)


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
