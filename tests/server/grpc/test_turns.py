"""Connections parse and write together, once in each turn of the loop, and must not disturb each other."""

import asyncio

import ngh2
import pytest

from batchline.access.gate import Gate
from batchline.grpc.http2.connection import Connection, Connections
from batchline.grpc.http2.routing import Router
from batchline.grpc.http2.session import Session
from batchline.grpc.table import Unary
from batchline.options import ServerOptions
from batchline.telemetry.observer import ModelObserver
from tests.server.grpc.peer import framed

HEADERS = [(b":method", b"POST"), (b":scheme", b"http"), (b":path", b"/m"), (b":authority", b"localhost")]
LARGE = bytes(range(251)) * 20_000


class Wire(asyncio.Transport):
    """A caller, joined to its connection by a socket that is never full."""

    def __init__(self, group):
        super().__init__()
        options = ServerOptions()
        gate, self.owed, self.body, self.is_aborted = Gate(options, ModelObserver("", "")), [], b"", False
        table = {"/m": Unary(lambda payload, metadata, respond: self.owed.append(respond))}
        self.connection = Connection(group, Router(table, gate, 1000), gate.limits, options)
        self.connection.connection_made(self)
        self.written, self.on_write = [], lambda: None
        self.h2 = ngh2.Connection(ngh2.Role.CLIENT)
        self.h2.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 30})
        self.h2.set_local_window_size(1 << 30)

    def call(self):
        stream = self.h2.send_request([*HEADERS, (b"content-type", b"application/grpc")])
        self.h2.send_data(stream, framed(b""), end_stream=True)
        data = self.h2.data_to_send()
        self.connection.get_buffer(-1)[: len(data)] = data
        self.connection.buffer_updated(len(data))

    def replies(self):
        self.h2.receive_data(b"".join(self.written))
        return b"".join(each.data for each in self.h2.events() if isinstance(each, ngh2.DataReceived))

    def write(self, data):
        self.written.append(data)
        self.on_write()

    def resume_reading(self):
        pass

    def is_closing(self):
        return self.is_aborted

    def abort(self):
        self.is_aborted = True


async def turns():
    for _ in range(5):
        await asyncio.sleep(0)


def test_a_connection_that_is_woken_while_it_writes_keeps_its_bytes_in_order():
    async def scenario():
        wire = Wire(Connections())
        wire.call()
        wire.call()
        await turns()

        def drained():
            wire.on_write = lambda: None
            asyncio.get_running_loop().call_soon(wire.owed[1], [LARGE], {})
            wire.connection.resume_writing()

        wire.on_write = drained
        wire.owed[0]([LARGE], {})
        await turns()
        return wire.replies() == framed(LARGE) * 2

    assert asyncio.run(scenario())


@pytest.mark.parametrize("step", ["receive", "output"])
def test_a_fault_in_one_connection_ends_only_that_one(monkeypatch, step):
    def fail_once(*_):
        monkeypatch.undo()
        raise MemoryError

    async def scenario():
        group = Connections()
        unlucky, other = Wire(group), Wire(group)
        monkeypatch.setattr(Session, step, fail_once)
        unlucky.call()
        other.call()
        await turns()
        other.owed[0]([b"reply"], {})
        await turns()
        assert (unlucky.is_aborted, other.replies()) == (True, framed(b"reply"))

    asyncio.run(scenario())
