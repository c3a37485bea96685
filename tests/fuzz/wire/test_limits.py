"""Input past each stated limit is refused by a server that has little memory and processor time to spare."""

import gzip
import json
import sys
from contextlib import closing

import psutil
import pytest

from batchline_protos.codecs.grpc import InferRequest
from tests.server.grpc.peer import INFER, Peer, framed, prefix
from tests.servers import request_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process")

PATH = "/v2/models/FP32/infer"
MAX_REQUEST_BYTES = 256 << 20
SPARE_BYTES = 3 * MAX_REQUEST_BYTES
SPARE_CPU_SECONDS = 30


@pytest.fixture(scope="module")
def capped(server):
    """Children inherit the limits. The system ends a process that passes the one on time."""
    process = psutil.Process(server.process.pid)
    seconds = round(sum(process.cpu_times()[:2])) + SPARE_CPU_SECONDS
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
    process.rlimit(psutil.RLIMIT_CPU, (seconds, seconds))
    return server


@pytest.fixture(scope="module")
def bomb():
    return gzip.compress(bytes(MAX_REQUEST_BYTES + 1), 1)


def described(shape, datatype="FP32", **fields):
    return json.dumps({"inputs": [{"name": "x", "datatype": datatype, "shape": shape, **fields}]}).encode()


def binary(shape, datatype):
    text = described(shape, datatype, parameters={"binary_data_size": 200_000})
    return request_bytes(PATH, text + bytes(200_000), f"Inference-Header-Content-Length: {len(text)}")


MANY = dict.fromkeys(map(str, range(40_000)), 1)
HTTP_CASES = {
    "names": (400, "32768", request_bytes(PATH, described([1], data=[1], parameters=MANY))),
    "V1 names": (
        400,
        "32768",
        request_bytes("/v1/models/FP32:predict", json.dumps({"parameters": MANY}).encode()),
    ),
    "length": (413, "--max-request-bytes", request_bytes(PATH, b"").replace(b": 0", b": 268435457")),
    "path": (431, "65536", request_bytes("/" + "a" * 1_000_000, b"")),
    "many headers": (431, "65536", request_bytes(PATH, b"", *["a: b"] * 200_000)),
    "rank": (400, "at most 32", request_bytes(PATH, described([2**62] * 200_000, data=[1]))),
    "rank of strings": (400, "at most 32", binary([2**62] * 5000, "BYTES")),
    "empty extent": (400, "16777216", request_bytes(PATH, described([0, 2**24 + 1], data=[]))),
    "declared count": (400, "got 1", request_bytes(PATH, described([2**40, 2**20], data=[[1]]))),
    "declared bytes": (400, "got 200000", binary([2**40, 2**20], "FP32")),
    "declared strings": (400, "got 50000", binary([2**40, 2**20], "BYTES")),
    "depth": (400, "deep", request_bytes(PATH, described([1], data=0).replace(b"0", b"[" * 1_000_000))),
    "V1 depth": (400, "depth", request_bytes("/v1/models/FP32:predict", b'{"inputs":' + b"[" * 1_000_000)),
    "control": (413, "1048576", request_bytes("/v2/repository/index", b" " * 1_100_000)),
    "texts": (413, "500000", request_bytes("/v1/embeddings", json.dumps({"input": [""] * 500_000}).encode())),
    "parts": (
        413,
        "4096",
        request_bytes(
            "/predictions/words", b"--a\r\n" * 500_000, "Content-Type: multipart/form-data; boundary=a"
        ),
    ),
}


@pytest.mark.parametrize("case", HTTP_CASES)
def test_http(capped, case):
    status, mention, request = HTTP_CASES[case]
    with capped.connect() as connection:
        connection.send(request)
        reply = connection.response()
    assert (reply.status, mention in reply.body.decode()) == (status, True), reply.body[:300]


def message(shape, datatype="FP32"):
    inputs = [{"name": "x", "datatype": datatype, "shape": shape}]
    return framed(InferRequest(model_name="FP32", inputs=inputs, raw_input_contents=[bytes(200_000)]))


GRPC_CASES = {
    "names": (3, "32768", framed(InferRequest(model_name="FP32", outputs=[{"name": "y"}] * 40_000)), INFER),
    "length": (8, "--max-request-bytes", prefix(MAX_REQUEST_BYTES + 1), INFER),
    "rank": (3, "at most 32", message([2**62] * 200_000, "BYTES"), INFER),
    "empty extent": (3, "16777216", message([0, 2**24 + 1]), INFER),
    "declared strings": (3, "got 50000", message([2**40, 2**20], "BYTES"), INFER),
    "control": (8, "1048576", framed(bytes(1_100_000)), INFER.replace("ModelInfer", "RepositoryModelLoad")),
}


@pytest.mark.parametrize("case", GRPC_CASES)
def test_grpc(capped, case):
    status, mention, body, path = GRPC_CASES[case]
    with closing(Peer(capped.grpc_port)) as peer:
        answer = peer.call(body, path)
    assert (answer.status, mention in answer.fields["grpc-message"]) == (status, True), answer.fields


def test_bodies_that_inflate_past_the_limit(capped, bomb):
    reply = capped.call(PATH, bomb, {"Content-Encoding": "gzip"})
    assert (reply.status, "inflates past" in reply.json["error"]) == (413, True)
    with closing(Peer(capped.grpc_port)) as peer:
        assert peer.call(framed(bomb, 1), headers={"grpc-encoding": "gzip"}).status == 8
