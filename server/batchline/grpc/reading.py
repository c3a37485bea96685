"""Reads an inference request that is too slow for the event loop. A child process imports this."""

from collections.abc import Container, Mapping

from msgspec import Struct

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import is_grpc_caller
from batchline_protos.codecs import grpc
from batchline_protos.codecs.requests import limit_names
from batchline_protos.errors import InvalidInputError
from batchline_protos.messages import Request


class ReadRequest(Struct):
    model_name: str
    model_version: str
    request_id: str
    is_typed: bool
    from_amdinfer: bool
    decoded: Request | InvalidInputError
    """A fault waits here, to be counted against the model."""


def read_request(
    payload: bytes | memoryview, metadata: Mapping[str, str], lenient_models: Container[tuple[str, str]]
) -> ReadRequest:
    """Models are given by name and version. Raises InvalidInputError if the payload is no request at all."""
    envelope, request_id, contents = grpc.parse_request(payload)
    message = envelope.message
    model = envelope.model_name, envelope.model_version
    from_amdinfer = envelope.is_typed and is_grpc_caller(metadata, message)
    if envelope.is_typed and (from_amdinfer or model in lenient_models):
        strings.read_grpc_strings(message, from_amdinfer=from_amdinfer)
    decoded: Request | InvalidInputError
    try:
        limit_names(message.parameters, message.inputs, message.outputs)
        decoded = grpc.decode_request(envelope, request_id, contents)
    except InvalidInputError as error:
        decoded = error
    return ReadRequest(*model, request_id, envelope.is_typed, from_amdinfer, decoded)
