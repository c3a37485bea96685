"""Every datatype comes back exactly, in every encoding."""

import json

import numpy as np
import pytest
import tritonclient.http
from tritonclient.grpc import service_pb2

from batchline_protos.datatypes import DTYPES
from tests.graphs import assert_identical, extremes
from tests.servers import on_both_grpc_transports, tensor, triton_inputs

JSON_DATATYPES = [datatype for datatype in DTYPES if datatype != "BF16"]
TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    "FP16": "fp32_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
@pytest.mark.parametrize("datatype", DTYPES)
def test_binary_tensors_through_tritonclient(server, transport, datatype):
    sent = extremes(datatype)
    assert_identical(server.triton_infer(transport, datatype, {"x": sent}).as_numpy("y"), sent)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("finite", [False, True])
@pytest.mark.parametrize("datatype", JSON_DATATYPES)
def test_json(server, datatype, nested, finite):
    sent = extremes(datatype)[:1] if finite else extremes(datatype)
    values = np.vectorize(bytes.decode, otypes=[object])(sent) if datatype == "BYTES" else sent
    data = (values if nested else values.ravel()).tolist()

    reply = server.infer(datatype, tensor(data, datatype=datatype, shape=sent.shape))

    assert reply.json["outputs"][0]["datatype"] == datatype
    data = reply.data
    if datatype == "BYTES":
        data = [text.encode() for text in data]
    elif datatype.startswith("FP"):
        data = list(map(float, data))
    assert_identical(np.array(data, sent.dtype).reshape(reply.json["outputs"][0]["shape"]), sent)


def test_json_through_tritonclient_with_its_bare_nan(server):
    sent = extremes("FP32")
    wanted = [tritonclient.http.InferRequestedOutput("y", binary_data=False)]
    with server.client("http") as client:
        reply = client.infer("FP32", triton_inputs("http", {"x": sent}, binary_data=False), outputs=wanted)
    assert_identical(reply.as_numpy("y"), sent)


def test_non_finite_values_are_named_in_strict_json(server):
    raw = np.array([np.nan, np.inf, -np.inf, 1.5], np.float32).tobytes()
    head = {"name": "x", "datatype": "FP32", "shape": [1, 4], "parameters": {"binary_data_size": len(raw)}}
    text = json.dumps({"inputs": [head]}).encode()
    reply = server.call("/v2/models/echo/infer", text + raw, {"Inference-Header-Content-Length": len(text)})
    assert reply.data == ["NaN", "Infinity", "-Infinity", 1.5]
    assert server.infer("echo", tensor([reply.data])).data == reply.data


@on_both_grpc_transports
@pytest.mark.parametrize("datatype", TYPED_FIELDS)
def test_typed_contents_are_answered_in_kind(stub, datatype):
    sent, field = extremes(datatype), TYPED_FIELDS[datatype]
    given = {
        "name": "x",
        "datatype": datatype,
        "shape": sent.shape,
        "contents": {field: sent.ravel().tolist()},
    }

    reply = stub.ModelInfer(service_pb2.ModelInferRequest(model_name=datatype, inputs=[given]))

    assert not reply.raw_output_contents
    output = reply.outputs[0]
    assert_identical(np.array(list(getattr(output.contents, field)), sent.dtype).reshape(output.shape), sent)


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_bytes_need_not_be_text(server, transport):
    sent = np.array([b"\xff\xfe\0", b"\0"], dtype=object)
    assert_identical(server.triton_infer(transport, "blob", {"x": sent}).as_numpy("y"), sent)


def test_bytes_that_json_cannot_carry_are_refused_and_counted_so(server):
    before = server.metric("batchline_requests_total", model="blob", outcome="invalid")
    head = {"name": "x", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 5}}
    text = json.dumps({"inputs": [head]}).encode()
    body = text + b"\1\0\0\0\xff"
    reply = server.call("/v2/models/blob/infer", body, {"Inference-Header-Content-Length": len(text)})
    assert reply.status == 400
    assert "output 'y'" in reply.json["error"]
    assert server.metric("batchline_requests_total", model="blob", outcome="invalid") == before + 1


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_large_image_needs_no_option(server, transport):
    sent = np.random.default_rng(0).random((2, 3, 640, 640), np.float32)
    assert_identical(server.triton_infer(transport, "image", {"x": sent}).as_numpy("y"), sent)


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_tensors(server, transport, shape):
    reply = server.triton_infer(transport, "echo", {"x": np.zeros(shape, np.float32)})
    assert reply.as_numpy("y").shape == shape


@on_both_grpc_transports
@pytest.mark.parametrize(
    ("transport", "option"), [("http", "request_compression_algorithm"), ("grpc", "compression_algorithm")]
)
@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compressed_requests(server, transport, option, coding):
    sent = np.arange(4000, dtype=np.float32).reshape(4, -1)
    assert_identical(
        server.triton_infer(transport, "echo", {"x": sent}, **{option: coding}).as_numpy("y"), sent
    )
