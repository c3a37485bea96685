"""The framing and the codec's short cuts, against plain readings of the same bytes."""

from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchline.grpc.http2.messages import MessageReader
from batchline_protos.codecs import grpc
from batchline_protos.errors import InvalidInputError
from batchline_protos.messages import Reply
from tests.server.grpc.peer import framed, request


@given(st.lists(st.integers(0, 3000), max_size=5), st.lists(st.integers(0, 9000), max_size=12))
def test_messages_are_the_same_however_they_are_cut(lengths, cuts):
    sent = [np.random.default_rng(length).bytes(length) for length in lengths]
    data, reader, taken = b"".join(map(framed, sent)), MessageReader(3000), []
    for start, end in pairwise([0, *sorted(cuts), None]):
        reader.feed([data[start:end]])
        while (message := reader.take()) is not None:
            taken.append(bytes(message))
    assert (taken, reader.is_empty) == (sent, True)


@pytest.mark.parametrize("request_id", ["", "a", "ab", "abc"])
def test_a_raw_tensor_is_used_where_it_lies(request_id):
    reader = MessageReader(1 << 20)
    reader.feed([framed(request(np.arange(1000), id=request_id))])
    payload = reader.take()
    decoded = grpc.decode_request(*grpc.parse_request(payload))
    assert (decoded.id, decoded.inputs["x"].tolist()) == (request_id, [list(range(1000))])
    assert np.shares_memory(decoded.inputs["x"], np.frombuffer(payload, np.uint8))


@given(st.lists(st.tuples(st.integers(-3, 70), st.integers(0, 255)), max_size=2), st.integers(1, 2))
def test_a_request_is_read_as_protobuf_reads_it(changes, repeats):
    payload = bytearray(request(range(40), id="é", outputs=[{"name": "y"}]).SerializeToString() * repeats)
    grpc.parse_request(bytes(payload))  # What is remembered of it must not be taken for the changed one.
    for place, byte in changes:
        payload[place] = byte
    ours = theirs = None
    with suppress(InvalidInputError):
        envelope, request_id, buffers = grpc.parse_request(bytes(payload))
        ours = envelope.model_name, request_id, list(envelope.message.inputs), list(map(bytes, buffers))
    with suppress(InvalidInputError):
        message = grpc.parse(grpc.InferRequest, bytes(payload))
        theirs = message.model_name, message.id, list(message.inputs), list(message.raw_input_contents)
    assert ours == theirs


def test_requests_do_not_share_their_parameters():
    payload = request(parameters={"n": {"int64_param": 1}}).SerializeToString()
    grpc.decode_request(*grpc.parse_request(payload)).parameters.clear()
    assert grpc.decode_request(*grpc.parse_request(payload)).parameters == {"n": 1}


def test_a_reply_is_row_major_and_names_its_real_device():
    tensor = np.arange(20_000, dtype="f").reshape(100, 200).T
    reply = Reply({"y": tensor}, "cpu", {"device": "forged", "n": 1})
    response = grpc.InferResponse.FromString(b"".join(grpc.encode_reply("m", "1", "é", reply, "raw")))
    assert (response.id, response.raw_output_contents) == ("é", [tensor.tobytes()])
    assert (response.parameters["device"].string_param, response.parameters["n"].int64_param) == ("cpu", 1)


@pytest.mark.parametrize(
    ("datatype", "contents", "is_slow"),
    [
        ("FP32", None, False),
        ("BYTES", None, True),
        ("FP32", {"fp32_contents": [1] * 200_000}, False),
        ("BYTES", {"bytes_contents": [bytes(200_000)]}, False),
        ("BYTES", {"bytes_contents": [b""] * 200_000}, True),
        ("INT64", {"int64_contents": [1] * 200_000}, True),
    ],
)
def test_what_is_only_copied_is_read_on_the_loop(datatype, contents, is_slow):
    inputs = [{"name": "x", "datatype": datatype, "shape": [200_000], "contents": contents}]
    message = grpc.InferRequest(inputs=inputs, raw_input_contents=[] if contents else [bytes(800_000)])
    assert grpc.is_slow_to_read(message.SerializeToString()) == is_slow
    message.outputs.add(name="y" * 200_000)
    assert grpc.is_slow_to_read(message.SerializeToString())
