"""amdinfer's strings: a BYTES tensor is one string, and its shape is that string's length in bytes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from batchline_protos.codecs.requests import about
from batchline_protos.codecs.rest_reply import encode_reply
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.messages import Request
from batchline_protos.signature import Signature

_decode = msgspec.json.decode


def decode_json_request(signature: Signature, body: bytes) -> tuple[Request, frozenset[str]]:
    return decode_request(signature, None, _read_json_strings(body))


def encode_json_reply(*fields: Any) -> tuple[bytes, list[bytes | memoryview]]:
    """Takes what `encode_reply` does."""
    text, buffers = encode_reply(*fields)
    return text if buffers else _write_json_strings(text), buffers


def _read_json_strings(body: bytes) -> bytes:
    """Gives each such input the shape [1]. What is wrong with a body is left for its codec to say."""

    def shape(tensor: dict[str, Raw]) -> list[int]:
        given = _decode(tensor["shape"], type=list[int])
        with suppress(KeyError, ValueError):
            (string,) = _strings(tensor)
            return [1] if given == [len(string)] else given
        return given

    with suppress(KeyError, ValueError, RecursionError):
        return _reshaped(body, "inputs", shape)
    return body


def _write_json_strings(body: bytes) -> bytes:
    return _reshaped(body, "outputs", lambda tensor: _measure(_decode(tensor["name"]), _strings(tensor)))


def read_grpc_strings(request: Any, *, from_amdinfer: bool) -> None:
    for tensor in request.inputs:
        strings, shape = tensor.contents.bytes_contents, tensor.shape
        if len(strings) == len(shape) == 1 and shape[0] != 1:
            # Its client reads on past a string's end, up to the next zero byte in its memory.
            string = strings[0][: shape[0]] if from_amdinfer else strings[0]
            if len(string) == shape[0]:
                strings[0], shape[0] = string, 1


def write_grpc_strings(response: Any) -> None:
    for tensor in response.outputs:
        if tensor.datatype == "BYTES":
            tensor.shape[:] = _measure(tensor.name, tensor.contents.bytes_contents)


def _measure(output: str, strings: Sequence[bytes]) -> list[int]:
    if len(strings) != 1:
        raise about("output", output, f"amdinfer's client reads one string, and this has {len(strings)}")
    return [len(strings[0])]


def _strings(tensor: dict[str, Raw]) -> list[bytes]:
    return [string.encode() for string in _decode(tensor["data"], type=list[str])]


def _reshaped(body: bytes, role: str, shape: Callable[[dict[str, Raw]], list[int]]) -> bytes:
    """Only the shapes of BYTES tensors change, and no numbers are parsed."""
    if b'"BYTES"' not in body:
        return body
    fields = _decode(body, type=dict[str, Raw])
    tensors = [
        {**tensor, "shape": shape(tensor)} if tensor["datatype"] == Raw(b'"BYTES"') else tensor
        for tensor in _decode(fields[role], type=list[dict[str, Raw]])
    ]
    return msgspec.json.encode({**fields, role: tensors})
