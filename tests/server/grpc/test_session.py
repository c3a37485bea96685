"""One connection's streams, with no socket and no clock."""

from types import SimpleNamespace

import ngh2
import pytest

from batchline.grpc.http2.headers import RESPONSE
from batchline.grpc.http2.session import Session
from tests.server.grpc.peer import STREAM


@pytest.mark.parametrize("reads", [True, False])
def test_a_quiet_stream_is_not_slow_because_each_check_finds_a_reply_about_to_leave(reads):
    session = Session(lambda *_: SimpleNamespace(closed=lambda: None), lambda: None)
    caller = ngh2.Connection(ngh2.Role.CLIENT, ngh2.Configuration())
    caller.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: 65_535 if reads else 0})
    fields = {":method": "POST", ":scheme": "http", ":path": STREAM, ":authority": "localhost"}
    stream = caller.send_request([(name.encode(), value.encode()) for name, value in fields.items()])
    session.receive(caller.data_to_send())
    for headers in (RESPONSE, None, None):
        session.send(stream, headers, (b"a small reply",), None)
        session.check_readers(1000, is_moving=False)
        caller.receive_data(session.output(1 << 20))
    assert any(isinstance(event, ngh2.StreamReset) for event in caller.events()) != reads
