"""What one caller, or many, may hold of the HTTP server."""

import json
import select
import socket
import ssl
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import trustme

from batchline_protos.errors import without_folders
from tests import graphs
from tests.servers import request_bytes, tensor, wait_until

INFER = "/v2/models/echo/infer"
BOTH_PATHS = [INFER, f"{INFER}?"]
BODY = json.dumps({"inputs": [tensor([[1]])]}).encode()


def open_connections(server):
    return [each for each in psutil.Process(server.process.pid).net_connections() if each.status != "LISTEN"]


@pytest.mark.parametrize("size", [70_000, 5_000_000])
def test_large_headers_are_refused(server, size):
    assert server.call(INFER, BODY, {"cookie": "a" * 60_000}).status == 200
    with server.connect() as connection:
        connection.send(
            f"POST {INFER} HTTP/1.1\r\nCookie: {'a' * size}".encode() + b"\r\n\r\n" * (size < 1e6)
        )
        assert connection.response().status == 431


def test_a_connection_too_many_is_told_to_come_back(serve):
    server = serve(graphs.ECHO, "--max-connections", 2)
    with server.connect() as first:
        with server.connect():
            refusal = server.call(INFER, BODY)
            assert (refusal.status, "--max-connections" in refusal.json["error"]) == (503, True)
        first.send(request_bytes(INFER, BODY))
        assert first.response().data == [1]
        wait_until(lambda: server.call(INFER, BODY).status == 200)


def test_a_sender_that_stalls_is_cut_off_but_not_an_idle_one_or_one_that_waits(serve, gate):
    server = serve("gated", "--name", "echo", "--stall-seconds", 0.1)
    with ExitStack() as stack:
        idle, waiting, *stalled = (stack.enter_context(server.connect()) for _ in range(5))
        waiting.send(request_bytes(INFER, BODY))
        partial = [b"POST /v2", *(request_bytes(path, BODY)[:-1] for path in BOTH_PATHS)]
        for connection, data in zip(stalled, partial, strict=True):
            connection.send(data)
        assert [(each.response().status, each.stream.read()) for each in stalled] == [(408, b"")] * 3
        gate.open()
        idle.send(request_bytes(INFER, BODY))
        assert waiting.response().data == idle.response().data == [1]
    assert "error" not in server.log


def large_echo():
    data = np.zeros((1, 4_000_000), "f")
    head = {
        "name": "x",
        "datatype": "FP32",
        "shape": data.shape,
        "parameters": {"binary_data_size": data.nbytes},
    }
    head = json.dumps({"inputs": [head]}).encode()
    return request_bytes(INFER, head + data.tobytes(), f"Inference-Header-Content-Length: {len(head)}")


def test_a_reader_that_stalls_is_cut_off(serve):
    server = serve(graphs.ECHO, "--stall-seconds", 0.2)
    with server.connect() as connection:
        connection.send(large_echo())
        assert connection.socket.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        wait_until(lambda: not open_connections(server))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a caller has taken")
@pytest.mark.parametrize("tls", [False, True])
def test_a_steady_reader_is_kept_until_it_stalls(serve, tmp_path, tls):
    authority, context, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(context)
    server = serve(graphs.ECHO, "--stall-seconds", 0.7, *["--tls-cert", pem, "--tls-key", pem] * tls)
    plain = socket.socket()
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
    with context.wrap_socket(plain, server_hostname="localhost") if tls else plain as connection:
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(large_echo())
        for _ in range(100):
            assert connection.recv(10_000)
            time.sleep(0.025)  # The pace is what is tested.
        assert open_connections(server)
        wait_until(lambda: not open_connections(server))
    assert "Traceback" not in server.log


@pytest.mark.parametrize("path", BOTH_PATHS)
def test_uploads_share_one_budget_and_give_it_back(serve, path):
    server = serve(graphs.ECHO, "--max-request-bytes", 1_000_000, "--max-upload-bytes", 1_500_000)
    request = request_bytes(path, BODY.ljust(900_000))
    for _ in range(2):
        with server.connect() as first, server.connect() as second:
            first.send(request[:-1])
            second.send(request[:-1])
            refused = wait_until(lambda: select.select([first.socket, second.socket], [], [], 0)[0])
            refused, kept = (first, second) if first.socket in refused else (second, first)
            assert "--max-upload-bytes" in refused.response().json["error"]
            kept.send(request[-1:])
            assert kept.response().data == [1]
    assert "Traceback" not in server.log


def test_folders_are_kept_from_callers_but_node_names_are_not(tmp_path):
    message = f"'{tmp_path}/weights.bin' fails at node /encoder/layer.0/Add; see http://a/b/c"
    assert without_folders(message) == "'weights.bin' fails at node /encoder/layer.0/Add; see http://a/b/c"


@pytest.mark.parametrize("name", ["labels.txt", "ResNet", ""])
def test_a_message_does_not_tell_whether_a_folder_exists(name):
    folders = ("/usr/lib/", "/usr/absent/", "C:\\models\\")
    assert {without_folders(f"no {folder}{name} here") for folder in folders} == {f"no {name} here"}


def test_a_head_that_straddles_two_reads_is_not_charged_for_the_requests_around_it(server):
    request = request_bytes(INFER, BODY.ljust(70_000))
    with server.connect() as connection:
        connection.send(request_bytes(INFER, BODY) + request[:20])
        assert connection.response().data == [1]
        for _ in range(20):  # Reads grow as the connection's window does.
            connection.send(request[20:] + request[:20])
            assert connection.response().data == [1]


@pytest.mark.parametrize("path", BOTH_PATHS)
def test_a_refusal_is_not_taken_for_the_reply_to_an_earlier_request(serve, gate, path):
    server = serve("gated", "--name", "echo", "--max-request-bytes", 1000, "--max-upload-bytes", 1000)
    with server.connect() as connection:
        connection.send(request_bytes(path, BODY))
        gate.wait_for_a_batch()
        connection.send(request_bytes(path, BODY.ljust(2000)))
        assert server.call("/v2").status == 200  # By now the server has read it.
        gate.open()
        assert (connection.response().data, connection.stream.read()) == ([1], b"")


def test_a_request_that_is_refused_before_its_body_gets_one_reply(serve):
    server = serve(graphs.ECHO, "--max-request-bytes", 10, "--stall-seconds", 0.1)
    with server.connect() as connection:
        connection.send(request_bytes(INFER, BODY, "Expect: 100-continue").removesuffix(BODY))
        assert (connection.response().status, connection.stream.read()) == (413, b"")


def with_trailer(trailer):
    head = f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    return head + b"%x\r\n%b\r\n0\r\n%b" % (len(BODY), BODY, trailer)


def test_trailers_are_limited_as_headers_are_and_never_taken_for_them(server):
    with server.connect() as connection:
        connection.send(with_trailer(b"Content-Encoding: gzip\r\n\r\n"))
        assert connection.response().data == [1]
        connection.send(with_trailer(b"Endless: " + b"a" * 5_000_000))
        assert connection.response().status == 431


def test_pipelining_is_bounded_and_the_last_reply_says_so(server):
    with server.connect() as connection:
        connection.send(b"GET /v2/health/live HTTP/1.1\r\n\r\n" * 1000)
        replies = [connection.response() for _ in range(257)]
        assert [each.headers.get("connection") for each in replies] == [None] * 256 + ["close"]
        assert connection.stream.read() == b""


def test_a_length_may_have_any_number_of_leading_zeros(server):
    with server.connect() as connection:
        connection.send(request_bytes(INFER, BODY).replace(b"Length: ", b"Length: " + b"0" * 5000))
        assert connection.response().data == [1]
