"""The bodies of KServe's V1 `:predict`: nested lists, whose datatypes come from the model's signature."""

import base64
from typing import Any

import msgspec
import orjson
from msgspec import Struct

from batchline_protos.codecs.requests import about, limit_names, own_parameters
from batchline_protos.codecs.rest_reply import nested, text_or_base64
from batchline_protos.codecs.values import as_strict_json, tensor_from_values
from batchline_protos.datatypes import Array, Tensors
from batchline_protos.errors import InvalidInputError, parse_problem, shown
from batchline_protos.messages import Parameter, Reply, Request
from batchline_protos.signature import Signature, TensorSpec

# Objects that stand for one value: bytes, and what `as_strict_json` makes of a bare NaN.
_VALUE_KEYS = ({"b64"}, {"number"})


class _Body(Struct):
    instances: list[Any] | None = None
    inputs: Any = None
    parameters: dict[str, Parameter | None] | None = None


def decode_predict(signature: Signature, text: bytes | memoryview) -> tuple[Request, int | None]:
    """Returns the request, and how many instances it has. None if it came as whole `inputs`."""
    body = _parse(bytes(text))
    limit_names(body.parameters)
    if (body.instances is None) == (body.inputs is None):
        came = "neither" if body.instances is None else "both"
        raise InvalidInputError(f"expected 'instances' or 'inputs', got {came}")
    if body.instances is None:
        columns = _by_name(body.inputs, signature)
    else:
        columns = _columns(body.instances, signature)
    signature.check_input_names(columns)
    tensors = {name: _tensor(values, signature.inputs_by_name[name]) for name, values in columns.items()}
    # Checked here, or a lenient model would take a list of plain numbers as one instance.
    signature.check_inputs(tensors)
    request = Request(tensors, parameters=own_parameters(body.parameters or {}))
    return request, len(body.instances) if body.instances else None


def encode_predictions(reply: Reply, instances: int | None) -> bytes:
    outputs = reply.outputs
    predictions: object
    if len(outputs) == 1:
        predictions = nested(*outputs.values())
    elif instances is None:
        predictions = {name: nested(tensor) for name, tensor in outputs.items()}
    else:
        predictions = [
            {name: nested(tensor[row, ...]) for name, tensor in outputs.items()} for row in range(instances)
        ]
    return orjson.dumps(
        {"predictions": predictions, "parameters": {**reply.parameters, "device": reply.device}},
        default=text_or_base64,
    )


def _parse(text: bytes) -> _Body:
    try:
        try:
            return msgspec.json.decode(text, type=_Body)
        except msgspec.ValidationError:
            raise
        except ValueError:
            return msgspec.json.decode(as_strict_json(text), type=_Body)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"the body is not a V1 predict request in JSON: {parse_problem(error)}"
        ) from None


def _columns(instances: list[Any], signature: Signature) -> dict[str, Any]:
    if not instances:
        raise InvalidInputError("expected at least one instance, got none")
    rows = [_by_name(instance, signature) for instance in instances]
    for index, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            raise InvalidInputError(
                f"instance {index}: expected the inputs of the first, {shown(list(rows[0]))}, "
                f"got {shown(list(row))}"
            )
    return {name: [row[name] for row in rows] for name in rows[0]}


def _by_name(value: Any, signature: Signature) -> dict[str, Any]:
    names = signature.inputs_by_name.keys()
    if isinstance(value, dict) and (value.keys() not in _VALUE_KEYS or value.keys() <= names):
        return value
    if len(signature.required_inputs) != 1:
        raise InvalidInputError(f"expected an object with the inputs {list(names)}, got {shown(value)}")
    return {signature.required_inputs[0].name: value}


def _tensor(values: object, spec: TensorSpec) -> Array:
    try:
        if spec.datatype == "BF16":
            raise InvalidInputError("BF16 has no JSON form; send it to the v2 route as binary data")
        return tensor_from_values(_with_bytes(values) if spec.dtype.hasobject else values, spec.dtype)
    except InvalidInputError as error:
        raise about("input", spec.name, error) from None
    except RecursionError:
        raise about("input", spec.name, "expected data of ordinary depth, got it nested too deeply") from None


def _with_bytes(value: object) -> object:
    if isinstance(value, list):
        return list(map(_with_bytes, value))
    if not (isinstance(value, dict) and value.keys() == {"b64"}):
        return value
    try:
        return base64.b64decode(value["b64"], validate=True)
    except (TypeError, ValueError):
        raise InvalidInputError(f"expected 'b64' to hold base64, got {shown(value['b64'])}") from None


def check_rows(outputs: Tensors, instances: int) -> None:
    for name, tensor in outputs.items():
        if tensor.shape[:1] != (instances,):
            raise about(
                "output",
                name,
                f"its shape {list(tensor.shape)} is not a row for each of {instances} instances; "
                "send 'inputs' in place of 'instances' to get it whole",
            )
