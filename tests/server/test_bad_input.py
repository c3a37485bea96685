"""Bad input is refused before it is queued, with the tensor, what was expected and what came."""

import gzip
import json

import grpc
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.servers import on_both_grpc_transports, tensor

A, B = tensor([[1, 2]], "a"), tensor([[3, 4]], "b")


def one(value, datatype):
    return datatype, [tensor([[value]], datatype=datatype, shape=[1, 1])]


def assert_refused(server, model, send, mentions):
    batches = server.statistics(model)["execution_count"]
    reply = send()
    assert (reply.status, reply.headers["content-type"]) == (400, "application/json"), reply.body
    assert len(reply.body) < 1000
    for text in mentions:
        assert text in reply.json["error"]
    assert server.statistics(model)["execution_count"] == batches


@pytest.mark.parametrize(
    ("model", "inputs", "mentions"),
    [
        ("pair", [A, B | {"name": "c"}], ["'c'", "['a', 'b']"]),
        ("pair", [A, B | {"name": "c" * 100_000}], ["unknown input"]),
        ("pair", [A], ["'b' is missing"]),
        ("pair", [A, A, B], ["'a'", "twice"]),
        ("pair", [A, tensor([[1, 2, 3]], "b")], ["'b'", "[rows, 2]", "[1, 3]"]),
        ("pair", [A, tensor([1, 2], "b")], ["'b'", "rank 2", "rank 1"]),
        ("pair", [A, tensor([[1, 2], [3, 4]], "b")], ["'b'", "rows to be 1", "got 2"]),
        ("echo", [tensor([[1]], datatype="INT32")], ["'x'", "FP32", "INT32"]),
        ("echo", [tensor([[1]], datatype="float")], ["'x'", "FP32", "'float'"]),
        ("echo", [tensor([1, 2, 3, 4], shape=[-1, 4])], ["'x'", "[-1, 4]"]),
        ("echo", [tensor([1], shape=[1, 2])], ["'x'", "expected 2 values", "got 1"]),
        ("echo", [tensor([7, 8, 9], shape=[1, 2])], ["'x'", "expected 2 values", "got 3"]),
        ("echo", [tensor([1], shape=[10**9, 10**9])], ["'x'", "got 1"]),
        ("echo", [tensor([], shape=[2**62, 0])], ["'x'", "empty"]),
        ("echo", [tensor([1], shape=[1] * 100)], ["'x'", "rank"]),
        ("echo", [tensor([1], shape=[1, 1.5])], ["'x'", "shape", "float"]),
        ("echo", [tensor([1], shape=[2, 2], data=[[1], [2, 3, 4]])], ["'x'", "ragged", "1 and 3"]),
        ("echo", [tensor([1], shape=[2, 2], data=[[1, 2], 3, 4])], ["'x'", "ragged"]),
        ("echo", [tensor([[1, 2], [3, 4], [5, 6]], shape=[2, 3])], ["'x'", "[2, 3]", "[3, 2]"]),
        ("echo", [{"name": "x", "datatype": "FP32", "shape": [1, 1]}], ["'x'", "neither"]),
        ("echo", [{"name": "x", "shape": [1, 1], "data": [1]}], ["'x'", "datatype"]),
        (*one(None, "FP32"), ["'x'", "null"]),
        (*one(None, "BYTES"), ["'x'", "null"]),
        (*one("1", "FP32"), ["'x'", "'1'"]),
        (*one(True, "FP32"), ["'x'", "True"]),
        (*one({}, "FP32"), ["'x'", "{}"]),
        (*one(1e39, "FP32"), ["'x'", "1e+39"]),
        (*one(10**400, "FP64"), ["'x'"]),
        (*one(70000, "FP16"), ["'x'", "65504", "70000"]),
        (*one(256, "UINT8"), ["'x'", "0 to 255", "256"]),
        (*one(-1, "UINT64"), ["'x'", "-1"]),
        (*one(-129, "INT8"), ["'x'", "-129"]),
        (*one(2**63, "INT64"), ["'x'", str(2**63)]),
        (*one(1.5, "INT32"), ["'x'", "1.5"]),
        (*one(float("nan"), "INT32"), ["'x'", "NaN"]),
        (*one(2, "BOOL"), ["'x'", "true or false"]),
        (*one(float("nan"), "BYTES"), ["'x'", "strings", "NaN"]),
        ("echo", [tensor([1] * 100_000, shape=[1, 2])], ["'x'", "expected 2 values", "got 100000"]),
        (*one(1, "BYTES"), ["'x'", "strings"]),
        (*one(1, "BF16"), ["'x'", "binary"]),
    ],
)
def test_bad_tensors(server, model, inputs, mentions):
    assert_refused(server, model, lambda: server.infer(model, *inputs), mentions)


@pytest.mark.parametrize(
    ("fields", "mentions"),
    [
        ({"outputs": [{"name": "z"}]}, ["'z'", "['y', 'y2']"]),
        ({"outputs": [{"name": "y"}, {"name": "y"}]}, ["once"]),
        ({"outputs": [{"name": "y", "parameters": {"classification": "3"}}]}, ["classification"]),
        ({"parameters": {"priority": "urgent"}}, ["priority", "'urgent'"]),
        ({"parameters": {"timeout": -1}}, ["timeout", "-1"]),
        ({"parameters": {"deep": {"a": 1}}}, ["parameters", "object"]),
        ({"id": 5}, ["id"]),
    ],
)
def test_bad_fields(server, fields, mentions):
    assert_refused(server, "echo", lambda: server.infer("echo", tensor([[1]]), **fields), mentions)


def binary(size, payload, datatype="FP32", shape=(1, 2)):
    head = {"name": "x", "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}
    text = json.dumps({"inputs": [head]}).encode()
    return datatype, text + payload, {"Inference-Header-Content-Length": len(text)}


def with_data(data):
    return "echo", b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1,1],"data":%b}]}' % data, {}


@pytest.mark.parametrize(
    ("model", "body", "headers", "mention"),
    [
        ("echo", b'{"inputs": [', {}, "not valid JSON"),
        ("echo", b"\xff\x00\x01", {}, "not valid JSON"),
        ("echo", b'{"id": "\\ud800", "inputs": []}', {}, "not valid JSON"),
        ("echo", b"[]", {}, "not an inference request"),
        ("echo", b"{}", {}, "inputs"),
        ("echo", b'{"x":' * 100_000, {}, "nested"),
        (*with_data(b"[" * 100_000 + b"]" * 100_000), "nested"),
        (*with_data(b"[" * 100 + b"1" + b"]" * 100), "nested"),
        (*with_data(b"[1e999]"), "'x'"),
        ("echo", b"{}", {"Inference-Header-Content-Length": "3"}, "3 bytes of JSON"),
        ("echo", b"{}", {"Inference-Header-Content-Length": "-1"}, "'-1'"),
        ("pair", b"1234", {"Inference-Header-Content-Length": "0"}, "one input"),
        ("echo", b"{}", {"Content-Encoding": "br"}, "'br'"),
        ("echo", b"{}", {"Content-Encoding": "gzip"}, "not valid gzip"),
        ("echo", gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, "whole gzip"),
        (*binary(4, b"1234"), "expected 8 bytes"),
        (*binary(8, b"1234"), "got 4"),
        (*binary(-8, b"12345678"), "-8"),
        (*binary(8, b"123456789"), "1 more bytes"),
        (*binary(2, b"\1\2", "BOOL"), "got 2"),
        (*binary(5, b"\xff\0\0\0a", "BYTES"), "2 strings"),
        (*binary(5, b"\1\0\0\0a", "BYTES"), "got 1"),
        (*binary(4, b"1234", "BF16"), "BF16 has no JSON form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bodies(server, model, body, headers, mention):
    assert_refused(server, model, lambda: server.call(f"/v2/models/{model}/infer", body, headers), [mention])


def typed(datatype="FP32", shape=(1, 2), name="x", **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


@on_both_grpc_transports
@pytest.mark.parametrize(
    ("model", "inputs", "raw", "mentions"),
    [
        ("echo", [typed(fp32_contents=[1])], [], ["'x'", "expected 2 values", "got 1"]),
        ("echo", [typed(fp64_contents=[1, 2])], [], ["'x'", "fp32_contents", "fp64_contents"]),
        ("echo", [typed(shape=[-1, 2], fp32_contents=[1, 2])], [], ["'x'", "[-1, 2]"]),
        ("echo", [typed()], [b"1234"], ["'x'", "8 bytes", "got 4"]),
        ("echo", [typed()], [b"12345678", b""], ["1 inputs", "got 2"]),
        ("echo", [typed(fp32_contents=[1, 2])], [b"12345678"], ["'x'", "both"]),
        ("echo", [typed(name="\u00e9" * 50_000)], [b"12345678"], ["unknown input"]),
        ("INT8", [typed("INT8", int_contents=[1, 300])], [], ["'x'", "-128 to 127", "300"]),
        ("FP16", [typed("FP16", fp32_contents=[np.inf, 1e6])], [], ["'x'", "1000000"]),
        ("BF16", [typed("BF16", fp32_contents=[1, 2])], [], ["'x'", "raw_input_contents"]),
        ("BYTES", [typed("BYTES", bytes_contents=[b"a", b"\xff"])], [], ["'x'", "UTF-8"]),
    ],
)
def test_bad_grpc_tensors(stub, model, inputs, raw, mentions):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(
            service_pb2.ModelInferRequest(model_name=model, inputs=inputs, raw_input_contents=raw)
        )
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    for text in mentions:
        assert text in caught.value.details()


@on_both_grpc_transports
def test_bytes_that_are_no_protobuf_message(server):
    with (
        grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\xff\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@on_both_grpc_transports
@pytest.mark.parametrize(("transport", "status"), [("http", "400"), ("grpc", "StatusCode.INVALID_ARGUMENT")])
def test_a_value_that_only_the_model_can_refuse(server, transport, status):
    with pytest.raises(InferenceServerException, match="idx=99") as caught:
        server.triton_infer(transport, "lookup", {"ids": np.array([99])})
    assert caught.value.status() == status


RECURRENT = """g (float[steps, rows, 1] x) => (float[steps, 1, rows, 1] y) <float[1, 3, 1] w = {1, 1, 1}> {
    y = GRU<hidden_size = 1>(x, w, w)
}"""


def test_input_that_would_end_the_process(serve):
    server = serve(RECURRENT)
    refused = server.infer("g", tensor([], shape=[2, 0, 1]))
    assert (refused.status, refused.json["error"][:9]) == (400, "input 'x'")
    assert server.infer("g", tensor([[[1]]])).status == 200


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
@pytest.mark.parametrize("name", ["wrong", "ids"], ids=["at the door", "by the model"])
def test_refused_requests_leave_no_memory_behind(server, transport, name):
    def resident_after(count):
        for _ in range(count):
            with pytest.raises(InferenceServerException):
                server.triton_infer(transport, "lookup", {name: large})
        return psutil.Process(server.process.pid).memory_info().rss

    large = np.full(1 << 20, 99)
    settled = resident_after(5)
    assert resident_after(25) - settled < 8 * large.nbytes


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["x", "FP32", "NaN", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "timeout", "priority", "binary_data_size"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.dictionaries(
        st.sampled_from(["name", "shape", "datatype", "data", "parameters"]), json_values, max_size=2
    ),
    st.dictionaries(st.sampled_from(["id", "outputs", "parameters"]), json_values, max_size=1),
)
def test_no_json_is_the_servers_fault(server, input_fields, fields):
    assert server.infer("echo", tensor([[1]]) | input_fields, **fields).status in (200, 400)
