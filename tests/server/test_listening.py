"""How connections begin and end: crowds, handshakes, and replies that are still leaving."""

import json
import socket
import ssl
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import trustme

from tests import graphs
from tests.server.grpc.peer import Peer, framed, read_to_end, request
from tests.servers import BATCHLINE, request_bytes, tensor, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a caller has taken")

RAW = np.arange(2_000_000, dtype="f").tobytes()
CLOSING = request_bytes(
    "/v2/models/echo/infer", RAW, "Inference-Header-Content-Length: 0", "Connection: close"
)
# The loop's own patience with a TLS connection that is closing is 30 s, which is too long to wait for.
HASTY = [
    sys.executable,
    "-c",
    """
import uvloop
from batchline.cli.main import main

class Loop(uvloop.Loop):
    def call_later(self, delay, *rest, **more):
        return super().call_later(0.01 if delay == 30 else delay, *rest, **more)

uvloop.new_event_loop = Loop
main()
""",
]


@pytest.fixture
def tls(tmp_path):
    authority, context, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(context)
    return SimpleNamespace(
        flags=("--tls-cert", pem, "--tls-key", pem),
        wrap=lambda plain: context.wrap_socket(plain, server_hostname="localhost"),
    )


def dial(port):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
    connection.settimeout(15)
    connection.connect(("127.0.0.1", port))
    return connection


@pytest.mark.parametrize("purpose", ["HTTP", "gRPC"])
def test_a_handshake_that_never_comes_is_a_stall(serve, tls, purpose):
    server = serve(graphs.ECHO, *tls.flags, "--stall-seconds", 0.2)
    with dial(server.ports[purpose]) as silent:
        assert read_to_end(silent) == b""


@pytest.mark.parametrize("routed", [False, True])
def test_a_closing_reply_over_tls_may_take_any_time_to_read(serve, tls, routed):
    server = serve(graphs.ECHO, *tls.flags, "--stall-seconds", 20, command=HASTY)
    with tls.wrap(dial(server.port)) as connection:
        connection.sendall(CLOSING.replace(b"infer", b"infer?", 1) if routed else CLOSING)
        assert connection.recv(12) == b"HTTP/1.1 200"
        outlast_a_goodbye(server, tls)
        assert read_to_end(connection).endswith((2 * np.frombuffer(RAW, "f")).tobytes())


def outlast_a_goodbye(server, tls):
    """Returns once the server has closed a connection whose caller doesn't answer the goodbye of TLS."""
    with tls.wrap(dial(server.port)) as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\nConnection: close\r\n\r\n")
        read_to_end(connection)
        assert socket.socket.recv(connection, 1) == b""


def test_the_last_grpc_reply_over_tls_may_take_any_time_to_read(serve, tls):
    server = serve(graphs.ECHO, *tls.flags, "--grpc-max-age-seconds", 0.5, "--stall-seconds", 20)
    values = np.arange(100_000)
    with closing(Peer(server.grpc_port, window=1 << 30)) as peer:
        peer.socket.close()
        peer.socket = tls.wrap(dial(server.grpc_port))
        message = framed(request(values))
        stream = peer.open(body=message[:-1])
        peer.until(lambda: len(peer.goodbyes) == 2 and not peer.h2.queued_body_size())
        peer.h2.send_data(stream, message[-1:], end_stream=True)
        peer.flush()
        for _ in range(8):  # Longer than a connection that has ended lingers.
            outlast_a_goodbye(server, tls)
        peer.h2.ping()  # This would reset a socket that had been closed, and the reply would go with it.
        assert peer.answer(stream).status == 0


def test_idle_and_unfinished_tls_connections_do_not_hold_up_stopping(serve, tls):
    server = serve(graphs.ECHO, *tls.flags)
    with dial(server.port), dial(server.grpc_port), tls.wrap(dial(server.port)) as idle:
        idle.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert idle.recv(1000)
        server.process.terminate()
        assert server.process.wait(15) == 0
    assert "warning" not in server.log


def test_a_crowd_leaves_descriptors_for_the_models(serve):
    server = serve(graphs.ECHO, command=["prlimit", "--nofile=300", *BATCHLINE])
    with server.connect() as early, ExitStack() as stack:
        process = psutil.Process(server.process.pid)
        process.suspend()
        crowd = [stack.enter_context(dial(server.port)) for _ in range(400)]
        process.resume()
        assert crowd[200].recv(12) == b"HTTP/1.1 503"
        large = json.dumps({"inputs": [tensor([[0.5] * 50_000])]}).encode()
        early.send(request_bytes("/v2/models/echo/infer", large))
        assert early.response().status == 200
        for connection in crowd[:-1]:
            connection.close()
        crowd[-1].sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert crowd[-1].recv(9) == b"HTTP/1.1 "
    wait_until(lambda: server.call("/v2").status == 200)
