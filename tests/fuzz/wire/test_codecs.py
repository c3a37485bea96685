"""Each short cut in a codec gives what the long way does, and bad input raises only InvalidInputError."""

import json

import numpy as np

from batchline_protos.codecs import grpc
from batchline_protos.codecs.raw import encode_raw
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.codecs.values import tensor_from_values
from batchline_protos.datatypes import DTYPES
from batchline_protos.errors import InvalidInputError
from batchline_protos.signature import Signature
from tests.fuzz.wire.inputs import fuzzed, grpc_requests, v2_requests


def outcome(decode):
    try:
        request = decode()
    except InvalidInputError:
        return "refused"
    tensors = {name: (each.dtype, each.shape, contents(each)) for name, each in request.inputs.items()}
    return tensors, request.id, request.outputs, request.classes, repr(sorted(request.parameters.items()))


def contents(tensor):
    # JSON's -0 is an integer to some parsers, and so has no sign.
    return encode_raw(np.where(tensor == 0, 0, tensor) if tensor.dtype.kind == "f" else tensor)


def listed_inputs(text):
    try:
        return json.loads(text)["inputs"]
    except (ValueError, RecursionError):  # The server skips an unknown field without judging its value.
        return []


@fuzzed(100, case=v2_requests())
def test_a_json_request_reads_at_any_size_as_python_lists_do(case):
    _, text, binary = case

    def read(text):
        length = None if binary is None else len(text)
        return outcome(lambda: decode_request(Signature((), ()), length, text + (binary or b""))[0])

    if text:
        assert read(text) == read(text.ljust(5000))
    if binary is None and (accepted := read(text)) != "refused":
        for item in listed_inputs(text):
            expected = tensor_from_values(item["data"], DTYPES[item["datatype"]], tuple(item["shape"]))
            assert accepted[0][item["name"]] == (expected.dtype, expected.shape, contents(expected))


@fuzzed(100, payload=grpc_requests)
def test_a_grpc_request_reads_as_the_library_reads_it(payload):
    def by_the_library():
        message = grpc.parse(grpc.InferRequest, payload)
        contents = message.raw_input_contents or message.inputs
        return grpc.decode_request(grpc.Envelope(message), message.id, contents)

    def by_the_server(payload):
        grpc.is_slow_to_read(payload)
        return grpc.decode_request(*grpc.parse_request(payload))

    expected = outcome(by_the_library)
    assert outcome(lambda: by_the_server(payload)) == expected
    assert outcome(lambda: by_the_server(memoryview(b"." + payload)[1:])) == expected
