"""What a call may hold, and how it is answered."""

import gzip
import http.client
import subprocess
import sys
import zlib
from contextlib import closing
from urllib.parse import unquote

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from tests.server.grpc.peer import INFER, STREAM, framed, prefix, request, values_of
from tests.servers import on_both_grpc_transports, wait_until

GOOD = framed(request())
GZIP = {"grpc-encoding": "gzip"}


@on_both_grpc_transports
def test_an_unknown_method_is_unimplemented(server, connect):
    assert connect(server).call(GOOD, "/no.Such/Method").status == 12


@on_both_grpc_transports
def test_an_error_keeps_its_text(stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(request(model="é 100%41"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert "é 100%41" in caught.value.details()


@on_both_grpc_transports
@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_messages_larger_than_any_window(server, compression):
    values = np.arange(1_200_000) % 7
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", options, compression) as channel:
        payload = request(values, outputs=[{"name": "y"}]).SerializeToString()
        unary = service_pb2.ModelInferResponse.FromString(channel.unary_unary(INFER)(payload))
        replies = channel.stream_stream(STREAM)(iter([payload] * 2))
        streamed = [service_pb2.ModelStreamInferResponse.FromString(each).infer_response for each in replies]
    expected = values.astype("f").tobytes()
    assert [each.raw_output_contents[0] == expected for each in [unary, *streamed]] == [True] * 3


@on_both_grpc_transports
def test_a_long_stream_keeps_its_order(stub):
    replies = stub.ModelStreamInfer(request([number]) for number in range(600))
    assert [values_of(reply.infer_response) for reply in replies] == [[number] for number in range(600)]


@on_both_grpc_transports
def test_a_message_may_come_a_byte_at_a_time(server, connect):
    peer = connect(server)
    stream = peer.open()
    for byte in GOOD:
        peer.h2.send_data(stream, bytes([byte]))
        peer.flush()
    peer.h2.end_stream(stream)
    (reply,) = peer.answer(stream).messages
    assert values_of(service_pb2.ModelInferResponse.FromString(reply)) == [1]


@pytest.mark.parametrize(
    ("body", "headers", "http_status", "status", "mentions"),
    [
        (GOOD, {"content-type": "application/json"}, 415, 3, "content-type"),
        (GOOD, {"content-type": "application/grpc-web"}, 415, 3, "content-type"),
        (GOOD, {":method": "PUT"}, 405, 3, "POST"),
        (GOOD, {"grpc-encoding": "snappy"}, 200, 12, "snappy"),
        (GOOD, {"grpc-timeout": "soon"}, 200, 3, "grpc-timeout"),
        (GOOD, {":authority": "elsewhere.example"}, 200, 7, "--allow-host"),
        (GOOD, {"origin": "https://elsewhere.example"}, 200, 7, "--allow-origin"),
        (b"", {}, 200, 3, "whole message"),
        (GOOD[:-1], {}, 200, 3, "whole message"),
        (GOOD * 2, {}, 200, 3, "one message"),
        (framed(b"x", 2), {}, 200, 3, "first byte"),
        (framed(b"x", 1), {}, 200, 3, "grpc-encoding"),
        (framed(b"not gzip", 1), GZIP, 200, 3, "not valid gzip"),
        (framed(gzip.compress(bytes(1_000_001)), 1), GZIP, 200, 8, "--max-request-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_fails_alone(impatient, connect, body, headers, http_status, status, mentions):
    peer = connect(impatient)
    answer = peer.call(body, headers=headers)
    assert (int(answer.fields[":status"]), answer.status, answer.body) == (http_status, status, b"")
    assert mentions in unquote(answer.fields["grpc-message"])
    deflated = framed(zlib.compress(GOOD[5:]), 1)
    assert peer.call(deflated, headers={"grpc-encoding": "deflate"}).status == 0


def test_a_large_message_is_refused_from_its_prefix_and_its_sender_stopped(impatient, connect):
    peer = connect(impatient)
    answer = peer.answer(peer.open(body=prefix(1_000_001)))
    assert (answer.status, answer.reset) == (8, 0)


@pytest.mark.parametrize(("last", "status"), [(prefix(1_000_001), 8), (GOOD[:-1], 3)], ids=["large", "cut"])
def test_a_stream_sends_what_it_owes_before_it_fails(impatient, connect, last, status):
    answer = connect(impatient).call(GOOD * 3 + last, STREAM)
    assert (len(answer.messages), answer.status) == (3, status)


def test_http1_callers_are_told_where_rest_is(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.grpc_port, timeout=30)) as connection:
        connection.request("GET", "/v2")
        response = connection.getresponse()
        assert (response.status, b"--http-port" in response.read()) == (400, True)


def test_work_is_abandoned_at_a_deadline_a_reset_or_a_disconnection(serve, gate, connect):
    server = serve("gated", "--lanes", 1)
    peer, leaver, body = connect(server), connect(server), framed(request(model="gated"))
    running = peer.open(body=body, end=True)
    peer.flush()
    gate.wait_for_a_batch()
    for path in (INFER, STREAM):
        assert peer.call(body, path, headers={"grpc-timeout": "100m"}).status == 4
    cancelled = peer.open(body=body, end=True)
    leaver.open(body=body, end=True)
    peer.settle()
    leaver.settle()
    peer.h2.reset_stream(cancelled)
    peer.flush()
    leaver.close()
    wait_until(lambda: server.metric("batchline_queue_depth") == 0)
    gate.open()
    assert (peer.answer(running).status, gate.batches) == (0, [[1]])
    assert "Traceback" not in server.log


def test_grpcio_is_not_imported_to_serve_on_ngh2():
    program = "import sys, batchline.server, batchline.grpc.http2.listener; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
