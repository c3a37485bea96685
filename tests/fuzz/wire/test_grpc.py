"""No gRPC message, and no order of HTTP/2 frames, is the server's fault or disturbs another call."""

import gzip
import socket
import struct
from contextlib import closing, suppress

from hypothesis import strategies as st

from batchline_protos.schemas import POOL
from tests.fuzz.wire.inputs import fuzzed, grpc_requests, mangled, mostly
from tests.server.grpc.peer import INFER, STREAM, Peer, framed, read_to_end, request

GOOD = framed(request(model="FP32"))
SERVICE = POOL.FindServiceByName("inference.GRPCInferenceService")
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
PATHS = [*(f"/{SERVICE.full_name}/{each.name}" for each in SERVICE.methods), REFLECTION]
INTERNAL = 13
# An unknown field, which makes any message one for a child process.
PADDING = b"\x7a\xe0\xc5\x08" + bytes(140_000)

messages = st.one_of(
    grpc_requests.map(framed),
    grpc_requests.map(lambda payload: framed(gzip.compress(payload, mtime=0), 1)),
    grpc_requests.map(lambda payload: framed(PADDING + payload)),
    mangled(
        st.sampled_from([GOOD, framed(b"\x0a\x04FP32"), framed(b"\x22\x01a"), framed(b"\x2a\x02\x10\x01")])
    ),
)
paths = mostly(st.sampled_from([INFER, STREAM]), st.sampled_from(PATHS))


@fuzzed(60, path=paths, sent=mostly(st.tuples(messages), st.lists(messages, max_size=3)))
def test_messages(server, path, sent):
    with closing(Peer(server.grpc_port)) as peer:
        answer = peer.call(b"".join(sent), path, headers={"grpc-encoding": "gzip"})
        assert answer.status != INTERNAL, answer.fields
        assert b"internal error" not in answer.body
        assert peer.call(GOOD).status == 0


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def block(path, *more):
    """HPACK's plainest form."""
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    pairs = [*fields.items(), ("content-type", "application/grpc"), *more]
    return b"".join(
        b"\0%c%b%c%b" % (len(name), name.encode(), len(text), text.encode()) for name, text in pairs
    )


DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW = 0, 1, 3, 4, 6, 7, 8
END_STREAM, END_HEADERS, PADDED = 1, 4, 8
streams, ends = st.sampled_from([1, 3]), st.sampled_from([0, END_STREAM])
numbers = st.sampled_from([0, 1, 9, 2**31 - 1]).map(struct.Struct(">I").pack)
extras = st.sampled_from(
    [("te", "trailers"), ("grpc-timeout", "1n"), ("content-length", "5"), ("origin", "a")]
)
blocks = st.builds(
    block, st.sampled_from([INFER, STREAM, REFLECTION, "/grpc.health.v1.Health/Watch", "/"]), extras
)
bodies = st.sampled_from([GOOD, GOOD[:7], GOOD[7:], GOOD * 3, b"", b"\2" * 5])
frames = st.one_of(
    st.builds(frame, st.just(DATA), ends, streams, bodies),
    st.builds(frame, st.just(DATA), st.just(PADDED), streams, bodies.map(lambda body: b"\2%b\0\0" % body)),
    st.builds(frame, st.just(HEADERS), st.just(END_HEADERS | END_STREAM), streams, st.just(b"\0\1a\1b")),
    st.builds(frame, st.sampled_from([RESET, WINDOW]), st.just(0), streams, numbers),
    numbers.map(lambda window: frame(SETTINGS, 0, 0, b"\0\4" + window)),
    numbers.map(lambda last: frame(GOAWAY, 0, 0, last + bytes(4))),
    st.just(frame(PING, 1, 0, b"goodbye.")),
)


@st.composite
def conversations(draw):
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"")
    calls = [
        frame(HEADERS, END_HEADERS | draw(mostly(st.just(0), ends)), each, draw(blocks)) for each in (1, 3)
    ]
    bursts = st.lists(frames, min_size=1, max_size=4).map(b"".join)
    return [
        opening + b"".join(calls) + draw(bursts),
        *draw(st.lists(mostly(bursts, mangled(bursts)), max_size=3)),
    ]


@fuzzed(60, writes=conversations())
def test_frames(server, writes):
    with closing(Peer(server.grpc_port)) as other, closing(Peer(server.grpc_port)) as peer:
        for data in writes:
            with suppress(ConnectionError):
                peer.socket.sendall(data)
            assert other.call(GOOD).status == 0
        with suppress(OSError):
            peer.socket.shutdown(socket.SHUT_WR)
        read_to_end(peer.socket)
    assert "Traceback" not in server.log, server.log
