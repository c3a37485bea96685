"""Large bodies are read and written in child processes, while the server goes on with everything else."""

import fcntl
import gzip
import json
import os
import termios
from contextlib import closing, contextmanager
from functools import partial

import grpc
import numpy as np
import psutil
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from batchline.rest.framing import BodyBuffer, framing_of
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.signature import Signature
from tests import graphs
from tests.servers import BATCHLINE, Server, on_both_grpc_transports, request_bytes, tensor, wait_until

ECHO = "/v2/models/echo/infer"
VALUES = [value / 4 for value in range(100_000)]
RAW = np.array(VALUES, np.float32).tobytes()
LARGE = json.dumps({"inputs": [tensor([VALUES])]}).encode()


def children(server):
    return psutil.Process(server.process.pid).children()


@contextmanager
def frozen_child(server):
    """The server's one idle child, which will be given the next large body and never finish it."""
    assert server.call(ECHO, LARGE).data == VALUES
    (child,) = children(server)
    child.suspend()
    try:
        yield child
    finally:
        child.resume()


def wait_for_its_turn(child):
    """Until the server has begun to write to the child."""
    with os.fdopen(os.open(f"/proc/{child.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        wait_until(lambda: any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))))


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        (ECHO, LARGE, {}),
        (f"{ECHO}?", LARGE, {}),
        (ECHO, gzip.compress(LARGE), {"Content-Encoding": "gzip"}),
        (ECHO, RAW, {"Inference-Header-Content-Length": "0", "Accept-Encoding": "gzip"}),
        ("/v1/models/echo:predict", json.dumps({"instances": [VALUES]}).encode(), {}),
    ],
    ids=["direct", "routed", "compressed", "reply", "V1"],
)
def test_others_are_answered_while_a_large_body_is_worked_on(serve, pool, path, body, headers):
    server = serve(graphs.ECHO, "--compress-replies")
    with frozen_child(server) as child:
        large = pool.submit(server.call, path, body, headers)
        wait_for_its_turn(child)
        assert server.call("/v2/health/ready").status == 200
        assert server.infer("echo", tensor([[1]])).data == [1]
        assert not large.done()
    reply = large.result()
    if "Accept-Encoding" in headers:
        assert gzip.decompress(reply.body).endswith(RAW + (2 * np.array(VALUES, np.float32)).tobytes())
    else:
        assert (reply.json["predictions"][0]["y"] if "v1" in path else reply.data) == VALUES


def test_a_large_encoded_form_is_read_in_a_child(serve, pool):
    server, headers = serve(graphs.ECHO), {"Content-Type": "application/x-www-form-urlencoded"}
    with frozen_child(server) as child:
        large = pool.submit(server.call, "/predictions/echo", b"text=" + b"%41" * 100_000, headers)
        wait_for_its_turn(child)
        assert not large.done()
    assert large.result().status == 400  # This model takes no text.


@pytest.fixture
def strings_server(tmp_path, grpc_transport):
    """`spread` makes many strings of one, and `first` one of many."""
    spread = """spread (string[1] x) => (string[50000] y) <int64[1] size = {50000}> { y = Expand(x, size) }"""
    first = """first (string[n] x) => (string[1] y) <int64[1] at = {0}> { y = Gather(x, at) }"""
    paths = [graphs.save(tmp_path, model) for model in (graphs.ECHO, spread, first)]
    with closing(Server(*paths, "--grpc-transport", grpc_transport)) as server:
        yield server
        assert "Traceback" not in server.log


def typed_call(server, model, datatype, shape, *, streamed=False, **contents):
    inputs = [{"name": "x", "datatype": datatype, "shape": shape, "contents": contents}]
    request = service_pb2.ModelInferRequest(model_name=model, id="own", inputs=inputs)
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        if streamed:
            (reply,) = stub.ModelStreamInfer(iter([request]))
        reply = reply.infer_response if streamed else stub.ModelInfer(request)
    assert reply.id == "own"
    return list(getattr(reply.outputs[0].contents, *contents))


@on_both_grpc_transports
def test_many_strings_and_typed_contents_are_worked_on_in_a_child(strings_server, pool):
    server, many, one = strings_server, [b"%d" % n for n in range(50_000)], [b"0"]

    def raw(transport, model, strings):
        return server.triton_infer(transport, model, {"x": np.array(strings, object)}).as_numpy("y").tolist()

    def typed(model, strings, **options):
        return typed_call(server, model, "BYTES", [len(strings)], bytes_contents=strings, **options)

    calls = [
        *((partial(raw, transport, "first", many), one) for transport in ("http", "grpc")),
        *((partial(raw, transport, "spread", one), one * 50_000) for transport in ("http", "grpc")),
        (partial(typed, "first", many * 4), one),
        (partial(typed, "first", many * 4, streamed=True), one),
        (partial(typed, "spread", one), one * 50_000),
        (partial(typed_call, server, "echo", "FP32", [1, len(VALUES)], fp32_contents=VALUES), VALUES),
    ]
    for call, expected in calls:
        with frozen_child(server) as child:
            answer = pool.submit(call)
            wait_for_its_turn(child)
            assert (raw("grpc", "first", [b"a" * 500_000]), answer.done()) == ([b"a" * 500_000], False)
            assert raw("http", "first", [b"a" * 500_000]) == [b"a" * 500_000]
        assert answer.result() == expected
    with pytest.raises(grpc.RpcError, match="input 'x': expected 1 values"):
        typed_call(server, "first", "BYTES", [1], bytes_contents=many * 4)
    assert server.metric("batchline_requests_total", model="first", outcome="invalid") == 1


def test_a_body_is_read_for_the_model_that_answers_it(serve, pool, tmp_path):
    server = serve(graphs.ECHO, "--model-control-mode", "explicit")
    with frozen_child(server) as child:
        body = json.dumps({"instances": [VALUES]}).encode()
        large = pool.submit(server.call, "/v1/models/echo:predict", body)
        wait_for_its_turn(child)
        graphs.save(tmp_path, graphs.identity("FP64"), "echo")
        assert server.call("/v2/repository/models/echo/load", b"").status == 200
    assert large.result().json.get("predictions") == [VALUES], large.result().body[:200]


def test_callers_that_leave_take_their_waiting_bodies_with_them(serve):
    server = serve(graphs.ECHO, command=["taskset", "-c", str(min(os.sched_getaffinity(0))), *BATCHLINE])
    memory, request = psutil.Process(server.process.pid).memory_info, request_bytes(ECHO, bytes(20 << 20))
    with frozen_child(server):
        before = memory().rss
        for count in range(1, 11):
            with server.connect() as connection:
                connection.send(request)
            wait_until(lambda: server.metric("batchline_requests_total", outcome="cancelled") == count)  # noqa: B023
        assert memory().rss - before < 100 << 20


def test_a_child_that_is_killed_loses_nothing(serve, pool):
    server = serve(graphs.ECHO)
    assert server.call(ECHO, LARGE).data == VALUES
    (child,) = children(server)
    child.suspend()
    large = pool.submit(server.call, ECHO, LARGE)
    wait_for_its_turn(child)
    child.kill()
    assert large.result().data == VALUES


def test_a_caller_that_leaves_while_its_body_is_parsed_is_counted_and_never_run(serve):
    server = serve(graphs.ECHO)
    with frozen_child(server) as child:
        with server.connect() as connection:
            connection.send(request_bytes(ECHO, LARGE))
            wait_for_its_turn(child)
        wait_until(lambda: server.metric("batchline_requests_total", model="echo", outcome="cancelled") == 1)
    assert server.statistics("echo")["execution_count"] == 1


def test_bodies_that_wait_to_be_parsed_are_bounded(serve, pool):
    limit = len(LARGE) * 3 // 2
    server = serve(graphs.ECHO, "--max-request-bytes", limit, "--max-upload-bytes", limit)
    with frozen_child(server) as child:
        first = pool.submit(server.call, ECHO, LARGE)
        wait_for_its_turn(child)
        refused = server.call(ECHO, LARGE)
        assert (refused.status, "--max-upload-bytes" in refused.json["error"]) == (503, True)
    assert first.result().data == server.call(ECHO, LARGE).data == VALUES


def test_a_large_request_is_answered_at_shutdown_and_no_child_outlives_the_server(serve, pool):
    server = serve(graphs.ECHO)
    with frozen_child(server) as child:
        large = pool.submit(server.call, ECHO, LARGE)
        wait_for_its_turn(child)
        child.terminate()
        server.process.terminate()
        wait_until(lambda: "stopping" in server.log)
    assert large.result().data == VALUES
    assert server.process.wait(20) == 0
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("json_length", range(200, 216))
def test_a_binary_tensor_is_used_where_it_was_gathered(json_length):
    described = {"name": "x", "datatype": "FP32", "shape": [len(VALUES)]}
    text = json.dumps({"inputs": [described | {"parameters": {"binary_data_size": len(RAW)}}]}).encode()
    headers = {b"inference-header-content-length": b"%d" % json_length}
    buffer = BodyBuffer(framing_of(headers, b"", 0, 1, takes_binary_tensors=True))
    buffer.write(text.ljust(json_length))
    buffer.write(RAW)
    body = buffer.body()
    array = decode_request(Signature((), ()), json_length, body)[0].inputs["x"]
    assert array.tobytes() == RAW
    assert np.shares_memory(array, np.frombuffer(body, np.uint8))
