"""Large JSON is read and written in child processes, while the server goes on with everything else."""

import fcntl
import gzip
import json
import os
import termios
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from batchline.rest.framing import BodyBuffer, framing_of
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.signature import Signature
from tests import graphs
from tests.servers import request_bytes, tensor, wait_until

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
    yield child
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
    buffer = BodyBuffer(framing_of({b"inference-header-content-length": b"%d" % json_length}, 0, 1))
    buffer.write(text.ljust(json_length))
    buffer.write(RAW)
    body = buffer.body()
    array = decode_request(Signature((), ()), json_length, body)[0].inputs["x"]
    assert array.tobytes() == RAW
    assert np.shares_memory(array, np.frombuffer(body, np.uint8))
