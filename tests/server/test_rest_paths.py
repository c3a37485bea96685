"""The direct path and the FastAPI route give the same replies, however the bytes arrive."""

import gzip
import json
import select

import numpy as np
import pytest

from batchline.rest.heads import InferHeads
from tests import graphs
from tests.servers import request_bytes, tensor

ECHO = "/v2/models/echo/infer"


def body(*inputs, **fields):
    return json.dumps({"inputs": inputs, **fields}).encode()


GOOD = body(tensor([[1, 2]]))
RAW = np.array([1, 2], np.float32).tobytes()
BINARY = body(
    {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}},
    parameters={"binary_data_output": True},
)
CASES = {
    "plain": (200, ECHO, GOOD),
    "form content type": (200, ECHO, GOOD, "Content-Type: application/x-www-form-urlencoded"),
    "byte-order mark": (200, ECHO, b"\xef\xbb\xbf" + GOOD + b"\r\n"),
    "id and outputs": (200, ECHO, body(tensor([[1]]), id='a"\n', outputs=[{"name": "y2"}])),
    "nulls for what is unset": (200, ECHO, body(tensor([[1]], parameters=None), id=None, outputs=None)),
    "version": (200, "/v2/models/echo/versions/1/infer", GOOD),
    "escaped name": (200, "/v2/models/%65cho/infer", GOOD),
    "binary": (200, ECHO, BINARY + RAW, f"Inference-Header-Content-Length: {len(BINARY)} "),
    "no JSON": (200, ECHO, RAW, "Inference-Header-Content-Length: 0"),
    "gzip": (200, ECHO, gzip.compress(GOOD), "Content-Encoding: GZIP", "Accept-Encoding: gzip"),
    "large": (200, ECHO, body(tensor([[0.5] * 100_000]))),
    "large and broken": (400, ECHO, body(tensor([[0.5] * 100_000]))[:-1]),
    "large once inflated": (
        200,
        ECHO,
        gzip.compress(body(tensor([[0.5] * 100_000]))),
        "Content-Encoding: gzip",
    ),
    "large and binary": (200, ECHO, BINARY.ljust(200_001) + RAW, "Inference-Header-Content-Length: 200001"),
    "large for an unknown model": (404, "/v2/models/nope/infer", body(tensor([[0.5] * 100_000]))),
    "empty": (400, ECHO, b""),
    "broken": (400, ECHO, b"{"),
    "wrong shape": (400, ECHO, body(tensor([1]))),
    "refused by the model": (400, "/v2/models/lookup/infer", body(tensor([9], "ids", "INT64"))),
    "unknown model": (404, "/v2/models/nope/infer", GOOD),
    "unknown version": (404, "/v2/models/echo/versions/7/infer", GOOD),
}


def chunked(path, content, *headers):
    pieces = [content[: len(content) // 2], content[len(content) // 2 :]]
    framed = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece) + b"0\r\n\r\n"
    head = request_bytes(path, b"", *headers).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked", 1)
    return head + framed


def by_fastapi(path, content, *headers):
    return request_bytes(f"{path}?", content, *headers)


def offering_http2(path, content, *headers):
    return request_bytes(path, content, *headers, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")


@pytest.mark.parametrize("case", CASES)
def test_every_way_in_gives_the_same_reply(server, case):
    status, *request = CASES[case]
    with server.connect() as connection:
        replies = []
        for frame in (request_bytes, by_fastapi, chunked, offering_http2, request_bytes):
            connection.send(frame(*request))
            replies.append(connection.response())
    assert replies[0].status == status, replies[0].body
    assert "content-encoding" not in replies[0].headers
    assert all(reply == replies[0] for reply in replies)


def test_a_length_of_zero_may_end_in_a_space(server):
    with server.connect() as connection:
        connection.send(by_fastapi(ECHO, b"").replace(b"Content-Length: 0", b"Content-Length: 0 "))
        assert connection.response().status == 400


def test_an_ordinary_request_is_one_for_the_direct_path():
    def is_direct(request):
        return InferHeads(1 << 30)[request.partition(b"\r\n\r\n")[0]] is not None

    assert all(is_direct(request_bytes(*request)) for _, *request in CASES.values())
    assert not any(is_direct(frame(ECHO, GOOD)) for frame in (by_fastapi, chunked, offering_http2))


@pytest.mark.parametrize("first", range(3))
def test_pipelined_requests_are_answered_in_order(server, first):
    frames = [request_bytes, chunked, by_fastapi]
    requests = [frames[(first + number) % 3](ECHO, body(tensor([[number]]))) for number in range(30)]
    requests[7] = request_bytes(ECHO, b"{")
    requests[8] = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with server.connect() as connection:
        connection.send(b"".join(requests))
        replies = [connection.response() for _ in requests]
        connection.send(request_bytes(ECHO, GOOD))
        assert connection.response().data == [1, 2]
    assert (replies[7].status, replies[8].json) == (400, {"live": True})
    assert [reply.data for reply in replies[:7] + replies[9:]] == [[n] for n in range(30) if n not in (7, 8)]


def test_requests_may_be_cut_anywhere(server):
    first, second = request_bytes(ECHO, GOOD), request_bytes(ECHO, body(tensor([[3]])))
    with server.connect() as connection, server.connect() as other:
        for cut in range(1, len(first + second), 3):
            connection.send((first + second)[:cut])
            # The server has read the first part by the time that it answers something sent after it.
            other.send(first)
            other.response()
            connection.send((first + second)[cut:])
            assert [connection.response().data, connection.response().data] == [[1, 2], [3]]


def test_a_body_that_looks_like_a_request_is_still_a_body(server):
    inner = request_bytes(ECHO, GOOD)
    outer = by_fastapi("/v2/models/nope/other", inner)
    with server.connect() as connection:
        connection.send(outer.removesuffix(inner))
        assert connection.response().status == 404
        connection.send(inner)
        connection.send(request_bytes(ECHO, body(tensor([[5]]))))
        assert connection.response().data == [5]


def test_expect_continue(server):
    with server.connect() as connection:
        connection.send(request_bytes(ECHO, GOOD, "Expect: 100-continue").removesuffix(GOOD))
        assert connection.response().status == 100
        connection.send(GOOD)
        assert connection.response().data == [1, 2]


@pytest.mark.parametrize(
    "request_",
    [
        request_bytes(ECHO, GOOD, "Connection: close"),
        request_bytes(ECHO, GOOD).replace(b"HTTP/1.1", b"HTTP/1.0"),
        request_bytes(ECHO, GOOD) + b"not HTTP\r\n\r\n",
    ],
)
def test_the_reply_is_sent_before_a_connection_closes(server, request_):
    with server.connect() as connection:
        connection.send(request_)
        assert connection.response().data == [1, 2]
        assert connection.stream.read() == b""


@pytest.mark.parametrize(
    "request_",
    [
        b"not HTTP\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        request_bytes(ECHO, GOOD, "Content-Length: 3"),
        request_bytes(ECHO, GOOD, "Transfer-Encoding: chunked"),
        chunked(ECHO, GOOD).replace(b"\r\n0\r\n", b"\r\nzz\r\n"),
    ],
)
def test_malformed_http_gets_a_json_error(server, request_):
    with server.connect() as connection:
        connection.send(request_)
        reply = connection.response()
    assert (reply.status, reply.json) == (400, {"error": "the request is not valid HTTP/1.1"})


def test_an_oversize_body_is_refused_before_it_is_sent(server):
    with server.connect() as connection:
        connection.send(request_bytes(ECHO, b"").replace(b"Length: 0", b"Length: 10000000000"))
        reply = connection.response()
    assert reply.status == 413
    assert "--max-request-bytes" in reply.json["error"]


def test_the_size_limit_holds_for_every_framing(serve):
    server = serve(graphs.ECHO, "--max-request-bytes", 1000)
    large = GOOD.ljust(1001)
    with server.connect() as connection:
        for request in (
            request_bytes(ECHO, large),
            chunked(ECHO, large),
            request_bytes(ECHO, gzip.compress(large), "Content-Encoding: gzip"),
        ):
            connection.send(request)
            assert connection.response().status == 413
        connection.send(request_bytes(ECHO, large[:-1]))
        assert connection.response().status == 200
    assert server.metric("batchline_requests_total", model="echo", outcome="too_large") == 3


def test_replies_are_compressed_on_request(serve):
    server = serve(graphs.ECHO, "--compress-replies")
    plain = server.call(ECHO, GOOD, {"Accept-Encoding": "gzip;q=0, br"})
    packed = server.call(ECHO, GOOD, {"Accept-Encoding": "br, gzip;q=0.5"})
    assert plain.data == [1, 2]
    assert (packed.headers["content-encoding"], gzip.decompress(packed.body)) == ("gzip", plain.body)


def test_an_idle_connection_outlives_uvicorns_five_seconds(server):
    with server.connect() as direct, server.connect() as routed:
        pairs = [(direct, request_bytes(ECHO, GOOD)), (routed, by_fastapi(ECHO, GOOD))]
        for connection, request in pairs:
            connection.send(request)
            connection.response()
        assert select.select([direct.socket, routed.socket], [], [], 6)[0] == []
        for connection, request in pairs:
            connection.send(request)
            assert connection.response().status == 200


def test_only_idle_connections_are_closed(serve, gate):
    server = serve("gated", "--keep-alive-seconds", 1)
    with server.connect() as busy:
        busy.send(request_bytes("/v2/models/gated/infer", GOOD))
        gate.wait_for_a_batch()
        with server.connect() as idle:
            assert idle.stream.read() == b""
        gate.open()
        assert busy.response().status == 200
        assert busy.stream.read() == b""
