"""Callers that are slow, greedy, broken or gone, and connections that end."""

import random
import socket

import grpc
import ngh2
import numpy as np
import pytest

from tests import graphs
from tests.server.grpc.peer import INFER, STREAM, framed, prefix, read_to_end, request
from tests.servers import on_both_grpc_transports, wait_until

GOOD = framed(request())
LARGE = framed(request(np.zeros(200_000)))
ANY_STREAM = 2**31 - 1


def unfinished_uploads(peer, count):
    """Each holds 0.9 MB. Returns the statuses of those that were refused."""
    peer.settle()
    streams = [peer.open(body=prefix(999_999) + bytes(900_000)) for _ in range(count)]
    peer.settle()
    peer.settle()
    refused = [peer.answers[stream].status for stream in streams if peer.answers[stream].fields]
    for stream in streams:
        peer.h2.reset_stream(stream)
    peer.settle()
    return refused


def test_uploads_share_one_budget_and_give_it_back(impatient, connect):
    assert 14 in unfinished_uploads(connect(impatient), 8)
    assert 14 not in unfinished_uploads(connect(impatient), 6)


def test_half_a_message_is_a_stall_and_an_idle_stream_is_not(impatient, connect):
    peer = connect(impatient)
    idle = peer.open(STREAM, GOOD)
    stalled = [peer.open(INFER), peer.open(INFER, GOOD[:9]), peer.open(STREAM, GOOD + GOOD[:3])]
    for answer in map(peer.answer, stalled):
        assert (answer.status, "--stall-seconds" in answer.fields["grpc-message"]) == (3, True)
    peer.h2.send_data(idle, GOOD, end_stream=True)
    assert (peer.answer(idle).status, len(peer.answers[idle].messages)) == (0, 2)


def test_a_reply_that_is_not_read_is_dropped(impatient, connect):
    peer = connect(impatient, takes_replies=False)
    streams = [peer.open(INFER, LARGE, end=True), peer.open(STREAM, LARGE)]
    assert [peer.answer(stream).reset for stream in streams] == [ngh2.ErrorCode.ENHANCE_YOUR_CALM] * 2
    assert peer.call(GOOD).status == 0


def test_silent_and_deaf_peers_are_dropped(impatient, connect):
    mute, dead, mid_frame, deaf = (connect(impatient, window=1 << 30) for _ in range(4))
    for peer in (dead, mid_frame, deaf):
        peer.settle()
    mid_frame.socket.sendall(b"\0\0\x20\x01\x04\0\0\0\x01\x82")
    deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)

    def is_dropped():
        try:
            deaf.open(body=LARGE, end=True)
            deaf.flush()
        except ConnectionError:
            return True

    wait_until(is_dropped)
    for peer in (mute, dead, mid_frame):
        assert len(read_to_end(peer.socket)) < 100


def test_a_stream_that_is_not_read_holds_its_sender_back_and_no_other_call(server, connect):
    peer, count = connect(server, takes_replies=False), 400
    stream = peer.open(STREAM, framed(request(np.zeros(10_000))) * count, end=True)
    peer.until(lambda: peer.answers[stream].body)
    for _ in range(20):
        assert peer.call(GOOD).status == 0
    assert peer.h2.queued_body_size(stream) > 0
    peer.h2.set_local_window_size(1 << 30, stream_id=stream)
    assert (peer.answer(stream).status, len(peer.answers[stream].messages)) == (0, count)


def test_quick_resets_and_pings_are_tolerated(server, connect):
    peer = connect(server)
    for _ in range(30):
        streams = [peer.open(path, GOOD, end=path == INFER) for path in [INFER, STREAM] * 25]
        opening = peer.h2.data_to_send()
        for stream in streams:
            peer.h2.reset_stream(stream)
        peer.socket.sendall(opening + peer.h2.data_to_send())
        peer.settle()
    assert (peer.call(GOOD).status, peer.goodbyes) == (0, [])


def test_oversize_metadata_fails_its_call_and_far_more_its_connection(server, connect):
    peer = connect(server)
    assert [
        peer.call(GOOD, headers={"a": "b" * size, "c": "d" * size}).status for size in (40_000, 30_000)
    ] == [8, 0]
    stream = peer.open(body=GOOD, end=True, headers=dict.fromkeys("abc", "d" * 50_000))
    peer.until(lambda: peer.is_closed)
    assert peer.answers[stream].fields == {}


def test_mangled_connections_leave_nothing_behind(impatient, connect):
    recorder, rng = connect(impatient), random.Random(0)
    recorder.open(INFER, GOOD, end=True, headers={"grpc-timeout": "1S"})
    recorder.open(STREAM, GOOD * 2 + prefix(999_999) + bytes(20_000))
    recorder.open("/grpc.health.v1.Health/Watch", framed(b""), end=True)
    recorder.h2.ping()
    recording = recorder.h2.data_to_send()
    for _ in range(400):
        mangled = bytearray(recording[: rng.choice([rng.randrange(500), len(recording)]) + 1])
        for _ in range(rng.randrange(4)):
            mangled[rng.randrange(min(len(mangled), 500))] = rng.randrange(256)
        with socket.create_connection(("127.0.0.1", impatient.grpc_port), timeout=30) as connection:
            connection.sendall(mangled)
            connection.shutdown(socket.SHUT_WR)
            read_to_end(connection)
    assert 14 not in unfinished_uploads(connect(impatient), 6)
    assert "Traceback" not in impatient.log, impatient.log


def test_a_connection_over_the_limit_is_told_why(serve, connect):
    server = serve(graphs.ECHO, "--max-connections", 1)
    first = connect(server)
    assert first.call(GOOD).status == 0
    second = connect(server)
    refused = second.call(GOOD)
    assert (refused.status, "--max-connections" in refused.fields["grpc-message"]) == (14, True)
    read_to_end(second.socket)
    first.close()
    second.close()
    wait_until(lambda: server.call("/v2/health/live").status == 200)


@on_both_grpc_transports
def test_old_connections_are_replaced_and_no_call_is_lost(serve, connect, pool):
    server = serve(graphs.ECHO, "--grpc-max-age-seconds", 0.2)

    def outlive_connections():
        for _ in range(4):
            peer = connect(server)
            stream = peer.open(STREAM, GOOD)
            peer.until(lambda: len(peer.goodbyes) == 2)  # noqa: B023
            peer.h2.send_data(stream, GOOD, end_stream=True)
            assert (peer.goodbyes, len(peer.answer(stream).messages)) == ([ANY_STREAM, stream], 2)

    def keep_calling():
        while not ageing.done():
            assert channel.unary_unary(INFER)(GOOD[5:])

    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        ageing = pool.submit(outlive_connections)
        for work in [ageing, *(pool.submit(keep_calling) for _ in range(3))]:
            work.result()


@pytest.mark.parametrize("ending", ["age", "stop"])
def test_a_call_that_crosses_the_goodbye_is_served(serve, connect, ending):
    server = serve(graphs.ECHO, *(["--grpc-max-age-seconds", 0.3] if ending == "age" else []))
    peer = connect(server)
    uploading = peer.open(body=LARGE[:100])
    peer.settle()
    if ending == "stop":
        server.process.terminate()
    peer.socket.recv(1, socket.MSG_PEEK)
    crossing = peer.open(body=GOOD, end=True)
    peer.h2.send_data(uploading, LARGE[100:], end_stream=True)
    assert [peer.answer(crossing).status, peer.answer(uploading).status] == [0, 0]
    assert peer.goodbyes[0] == ANY_STREAM
    read_to_end(peer.socket)
    peer.close()
    if ending == "stop":
        assert server.process.wait(20) == 0
    assert "warning" not in server.log
