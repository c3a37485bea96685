"""Reads the body of a REST request: JSON, followed by binary tensors if a header gives the JSON's length."""

import math
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Raw, Struct, UnsetType

from batchline_protos.codecs.effort import declares_many_strings
from batchline_protos.codecs.json_data import data_reader
from batchline_protos.codecs.json_outline import GAP, cut_arrays
from batchline_protos.codecs.raw import decode_raw
from batchline_protos.codecs.requests import (
    REPEATED,
    about,
    limit_names,
    own_parameters,
    read_output_parameters,
)
from batchline_protos.codecs.values import as_strict_json
from batchline_protos.datatypes import Shape, Tensors, dtype_of
from batchline_protos.errors import InvalidInputError, shown
from batchline_protos.messages import NOTHING, Parameter, Parameters, Request
from batchline_protos.signature import Signature

_NO_DATA: tuple[object, ...] = (UNSET, [], Raw(b"[]"), Raw(b"null"))
_NO_BYTES = memoryview(b"")
_NO_NAMES: frozenset[str] = frozenset()


Data = TypeVar("Data")


class _Input(Struct, Generic[Data], gc=False):
    name: str
    shape: Shape
    datatype: str
    data: Data | UnsetType = UNSET
    parameters: dict[str, Parameter | None] | None = None


class _Output(Struct, gc=False):
    name: str
    parameters: dict[str, Parameter | None] | None = None


class _Envelope(Struct, Generic[Data], gc=False):
    inputs: list[_Input[Data]]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: dict[str, Parameter | None] | None = None


class _Named(Struct):
    name: str


class _InputNames(Struct):
    inputs: list[_Named]


# A few flat numbers are quickest to read along with the rest. Other data is left as text for `DataReader`.
_MAX_SMALL_BYTES = 4096
_decode_with_numbers = msgspec.json.Decoder(_Envelope[list[int | float]]).decode
_decode_with_text = msgspec.json.Decoder(_Envelope[Raw]).decode


def decode_request(
    signature: Signature, json_length: int | None, body: bytes | memoryview
) -> tuple[Request, frozenset[str]]:
    """Returns the request, and the outputs that it wants as binary data."""
    if json_length is None:
        text, binary = body if type(body) is bytes else bytes(body), _NO_BYTES
    elif json_length == 0:
        return _decode_bare_tensor(body, signature), frozenset(signature.outputs_by_name)
    elif json_length <= len(body):
        text, binary = bytes(body[:json_length]), memoryview(body)[json_length:]
    else:
        raise InvalidInputError(f"expected {json_length} bytes of JSON, got a body of {len(body)}")
    envelope: _Envelope[Any]
    if len(text) > _MAX_SMALL_BYTES:
        envelope, request = _decode_large(text, binary)
    else:
        try:
            envelope = _decode_with_numbers(text)
        except (ValueError, RecursionError):
            envelope = _parse(text)
        request = _decode_inputs(envelope.inputs, binary)
    if envelope.id:
        request.id = envelope.id
    if envelope.parameters:
        request.parameters = own_parameters(envelope.parameters)
    if envelope.outputs:
        request.outputs = tuple(output.name for output in envelope.outputs)
        for output in envelope.outputs:
            if output.parameters:
                read_output_parameters(request, output.name, output.parameters)
    if not (envelope.outputs or envelope.parameters or signature.has_bf16_output):
        return request, _NO_NAMES
    return request, _binary_outputs(envelope, signature)


def has_slow_binary_data(text: bytes | memoryview) -> bool:
    """Whether the tensors that follow this JSON take long to read."""
    try:
        return declares_many_strings(_parse(bytes(text)).inputs)
    except InvalidInputError:
        return False


def _decode_large(text: bytes, binary: memoryview) -> tuple[_Envelope[Any], Request]:
    envelope: _Envelope[Any]
    if cut := cut_arrays(text):
        outline, arrays = cut
        # After a wrong cut, as after a bad request, it takes the whole text to say what is wrong.
        with suppress(InvalidInputError):
            envelope = _parse_large(outline)
            gaps: list[_Input[Any]] = [item for item in envelope.inputs if item.data == Raw(GAP)]
            if len(gaps) == len(arrays):
                for item, array in zip(gaps, arrays, strict=True):
                    item.data = array
                return envelope, _decode_inputs(envelope.inputs, binary)
    envelope = _parse_large(text)
    return envelope, _decode_inputs(envelope.inputs, binary)


def _parse_large(text: bytes) -> _Envelope[Raw]:
    envelope = _parse(text)
    limit_names(envelope.parameters, envelope.inputs, envelope.outputs or ())
    return envelope


def _parse(text: bytes) -> _Envelope[Raw]:
    try:
        try:
            return _decode_with_text(text)
        except msgspec.ValidationError:
            raise
        except ValueError:
            text = as_strict_json(text)
            return _decode_with_text(text)
    except msgspec.ValidationError as error:
        raise _misshapen(text, str(error)) from None
    except ValueError as error:
        raise InvalidInputError(f"the request is not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInputError("expected JSON of ordinary depth, got it nested too deeply") from None


def _misshapen(text: bytes, problem: str) -> InvalidInputError:
    """msgspec points at an input by position. Callers know it by name."""
    if position := re.search(r"`\$\.inputs\[(\d+)\]", problem):
        with suppress(ValueError, LookupError, RecursionError):
            inputs = msgspec.json.decode(text, type=_InputNames).inputs
            return about("input", inputs[int(position[1])].name, problem)
    return InvalidInputError(f"the JSON is not an inference request: {problem}")


def _decode_inputs(inputs: list[_Input[Any]], binary: memoryview) -> Request:
    tensors: Tensors = {}
    input_parameters: dict[str, Parameters] = {}
    shapes: list[Hashable] = []
    for item in inputs:
        name = item.name
        shapes += name, item.datatype, item.shape
        try:
            if name in tensors:
                raise InvalidInputError(REPEATED)
            size = None
            if item.parameters:
                size = item.parameters.get("binary_data_size")
                if parameters := own_parameters(item.parameters):
                    input_parameters[name] = parameters
            if size is None and item.data is not UNSET:
                tensors[name] = data_reader(item.datatype, item.shape).read(item.data)
            elif size is None or item.data not in _NO_DATA:
                came = "neither" if size is None else "both"
                raise InvalidInputError(f"expected 'data' or the parameter 'binary_data_size', got {came}")
            elif type(size) is int and 0 <= size <= len(binary):
                tensors[name] = decode_raw(binary[:size], dtype_of(item.datatype), item.shape)
                binary = binary[size:]
            else:
                raise InvalidInputError(
                    f"expected {shown(size)} bytes of binary data after the JSON, whose length is the header "
                    f"Inference-Header-Content-Length, got {len(binary)}"
                )
        except InvalidInputError as error:
            raise about("input", name, error) from None
    if binary:
        raise InvalidInputError(f"expected the body to end with the last input, got {len(binary)} more bytes")
    return Request(tensors, (), "", NOTHING, input_parameters, tuple(shapes))


def _binary_outputs(envelope: _Envelope[Any], signature: Signature) -> frozenset[str]:
    by_default = (envelope.parameters or NOTHING).get("binary_data_output", False)
    binary = []
    for output in envelope.outputs or [_Output(spec.name) for spec in signature.outputs]:
        parameters = output.parameters or NOTHING
        spec = signature.outputs_by_name.get(output.name)
        if parameters.get("binary_data", by_default):
            binary.append(output.name)
        elif spec and spec.datatype == "BF16" and not parameters.get("classification"):
            raise about("output", output.name, "BF16 has no JSON form; ask for it with 'binary_data': true")
    return frozenset(binary)


def _decode_bare_tensor(body: bytes | memoryview, signature: Signature) -> Request:
    """With no JSON at all, the body is one row of the model's only input."""
    required = signature.required_inputs
    if len(required) != 1:
        raise InvalidInputError(f"a body with no JSON needs a model with one input; this has {len(required)}")
    spec = required[0]
    shape = spec.wire_shape
    if spec.dtype.hasobject:
        return Request({spec.name: np.array([bytes(body)], dtype=object).reshape([1] * len(shape))})
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    if shape.count(-1) > 1:
        raise about(
            "input", spec.name, f"the size of a body with no JSON can't settle shape {spec.shape_text}"
        )
    free = len(body) // (spec.dtype.itemsize * abs(math.prod(shape)) or 1)
    try:
        tensor = decode_raw(body, spec.dtype, tuple(free if size == -1 else size for size in shape))
    except InvalidInputError as error:
        raise about("input", spec.name, error) from None
    return Request({spec.name: tensor})
