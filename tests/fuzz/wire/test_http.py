"""No HTTP request is the server's fault, and the direct path answers as the FastAPI route does."""

import base64
import gzip
import socket

from hypothesis import strategies as st

from tests.fuzz.wire.inputs import (
    anything,
    as_json,
    fuzzed,
    mangled,
    mostly,
    parameters,
    v1_requests,
    v2_requests,
    words,
)
from tests.server.grpc.peer import read_to_end
from tests.servers import request_bytes
from tests.tasks import pictures

GOOD = b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [7]}]}'
INFER = "/v2/models/FP32/infer"
PICTURE = pictures.filled(pictures.RED)

headers = st.lists(
    st.sampled_from(
        [
            "User-Agent: DrogonClient",
            "Accept-Encoding: deflate;q=0.5",
            "Content-Encoding: identity",
            "Content-Encoding: gzip",
            "Content-Type: application/json",
            "Inference-Header-Content-Length: 0",
            "Inference-Header-Content-Length: -1",
            "Host: é",
            "traceparent: 00-zz",
        ]
    ),
    max_size=2,
)


def checked(reply):
    """A request may ask for a timeout that it can't meet."""
    assert reply.status in (200, 400, 403, 404, 413) or b"timeout" in reply.body, reply
    if reply.headers["content-type"] == "application/json" and "content-encoding" not in reply.headers:
        assert (reply.status == 200) != ("error" in reply.json)
    return reply


def answer_both_ways(server, path, body, *headers):
    with server.connect() as connection:
        replies = []
        for target in (path, f"{path}?"):
            connection.send(request_bytes(target, body, *headers))
            replies.append(checked(connection.response()))
    assert replies[0] == replies[1] or 503 in (replies[0].status, replies[1].status)


@fuzzed(60, case=v2_requests(), extra=mostly(st.just([]), headers), form=st.integers(0, 9))
def test_tensors(server, case, extra, form):
    model, text, binary = case
    text = text.ljust({8: 5000, 9: 140_000}.get(form, 0))
    body = text + (binary or b"")
    framing = [] if binary is None else [f"Inference-Header-Content-Length: {len(text)}"]
    if form == 7:
        body, framing = gzip.compress(body, mtime=0), [*framing, "Content-Encoding: gzip"]
    answer_both_ways(server, f"/v2/models/{model}/infer", body, *framing, *extra)


@fuzzed(40, case=v1_requests())
def test_v1(server, case):
    checked(server.call(f"/v1/models/{case[0]}:predict", case[1]))


texts = mostly(words | st.lists(words, max_size=3), anything)


@fuzzed(
    40, body=as_json(st.builds(lambda text, more: {"input": text} | more, texts, parameters)), extra=headers
)
def test_embeddings(server, body, extra):
    answer_both_ways(server, "/v1/embeddings", body, *extra)


def form(parts):
    head = b'--edge\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    return b"".join(head % part for part in parts) + b"--edge--\r\n"


items = st.sampled_from([PICTURE, b"a b", b"", b"3"])
names = st.sampled_from([b"image", b"text", b"text_pair", b"top_k", b"\xff"])
files = st.sampled_from(
    [b"", b'; filename="a"', b"; filename*=x''%", b"\r\nContent-Transfer-Encoding: base64"]
)
fields = st.sampled_from(["image", "text", "texts"]), texts | st.just(base64.b64encode(PICTURE).decode())
uploads = (
    mangled(items)
    | mangled(st.lists(st.tuples(names, files, items), max_size=3).map(form))
    | as_json(st.builds(lambda key, value, more: {key: value} | more, *fields, parameters))
)
content_types = mangled(st.sampled_from([b"multipart/form-data; boundary=edge", b"application/json", b""]))
queries = st.sampled_from(
    ["", "top_k=2", "top_k=1e999", "truncate", "%ff=1", "priority=[", "prompt_name=%ff"]
)


@fuzzed(60, model=st.sampled_from(["colours", "words"]), body=uploads, kind=content_types, query=queries)
def test_uploads(server, model, body, kind, query):
    kind = bytes(byte for byte in kind if byte >= 32 and byte != 127).strip()
    checked(server.call(f"/predictions/{model}?{query}", body, {"content-type": kind}))


CHUNKED = b"POST %b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\nA: b\r\n\r\n"
messages = st.sampled_from(
    [
        request_bytes(INFER, GOOD),
        request_bytes(INFER, GOOD, "Expect: 100-continue"),
        request_bytes(INFER, GOOD, "Connection: Upgrade", "Upgrade: h2c"),
        request_bytes(INFER, GOOD, "Connection: close", "Origin: http://localhost"),
        CHUNKED % (INFER.encode(), len(GOOD), GOOD),
        request_bytes("/v2/repository/index", b'{"ready": true}'),
        b"GET /v2/models/FP32/versions/1/stats HTTP/1.1\r\nHost: [::1]:1\r\n\r\n",
        b"HEAD http://localhost/ui/static/main.js HTTP/1.0\r\n\r\n",
    ]
)


@fuzzed(60, stream=mangled(st.lists(messages, min_size=1, max_size=3).map(b"".join)), cut=st.integers(0, 400))
def test_any_bytes(server, stream, cut):
    with server.connect() as connection, server.connect() as other:
        for piece in (stream[:cut], stream[cut:]):
            try:
                connection.send(piece)
            except ConnectionError:
                return
            other.send(request_bytes(f"{INFER}?", GOOD))
            assert other.response().data == [7]
        try:
            connection.socket.shutdown(socket.SHUT_WR)
        except OSError:  # The server has closed it.
            return
        assert b"HTTP/1.1 5" not in read_to_end(connection.socket)
