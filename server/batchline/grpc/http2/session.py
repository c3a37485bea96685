"""One connection's HTTP/2 state, with no socket and no clock. The only module that imports ngh2."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import ngh2

from batchline.access.limits import MAX_HEAD_BYTES
from batchline.grpc.http2.headers import Headers

# More than a model's queue holds by default, so that overload is refused and not hidden in the client.
_MAX_OPEN_CALLS = 2048
_STREAM_WINDOW_BYTES = 4 << 20
# A stream that is held back must not hold back the others. The gate's limit on uploads bounds their sum.
_CONNECTION_WINDOW_BYTES = (1 << 31) - 1
_MAX_QUEUED_BYTES = 1 << 20
# A burst, and a rate per second. The defaults end a connection after a thousand quick cancellations.
_GENEROUS = (100_000, 20_000)
_GOODBYE = b"goodbye."

_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    stream_reset_rate_limit=_GENEROUS,
    glitch_rate_limit=_GENEROUS,
    # Past this ngh2 fails the whole connection. Below it, an oversize call is refused alone.
    max_inbound_header_list_size=2 * MAX_HEAD_BYTES,
)
_SETTINGS = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: _MAX_OPEN_CALLS,
    ngh2.Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
    ngh2.Setting.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
}


class Receiver(Protocol):
    def received(self, chunks: list[bytes], is_last: bool) -> None:
        """Every byte must be acknowledged in the end, even after `closed`."""

    def check_sender(self, least_bytes: float) -> None: ...

    def closed(self) -> None: ...


def _nothing(*_: object) -> Any:
    return None


class Session:
    """Sending never raises: ngh2 may know that a stream has closed before its event has been handled."""

    def __init__(self, open_call: Callable[[int, Headers], Receiver], wake: Callable[[], None]) -> None:
        """`wake` is called when there may be output."""
        self._open_call = open_call
        self._wake = wake
        self._h2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._h2.initiate_connection(_SETTINGS)
        self._h2.set_local_window_size(_CONNECTION_WINDOW_BYTES)
        self.calls: dict[int, Receiver] = {}
        self.is_over = False
        self._owes_last_ping = False
        self._unwanted: dict[int, bool] = {}
        """Answered streams whose callers are still sending, and whether the answer had a body."""
        self._waiting_for_room: dict[int, asyncio.Future[None]] = {}
        self._backlogs: dict[int, int] = {}
        """For streams that had unsent bytes at the last check: those, and all that were added since."""
        self._unsent_at_check: dict[int, int] = {}

    # Input and output

    def receive(self, data: bytes | memoryview) -> bool:
        """Whether the bytes completed anything."""
        try:
            self._h2.receive_data(data)
            if self._h2.want_write:
                self._wake()
        except ngh2.NGH2Error:
            self.close()
        return self._dispatch()

    def output(self, max_bytes: int) -> bytes:
        """Less than `max_bytes` only if that is all for now."""
        try:
            data = self._h2.data_to_send(max_bytes)
        except ngh2.NGH2Error:
            self.close()
            return b""
        self._dispatch()
        if len(data) < max_bytes and not self.is_over:
            # These frames would overtake the ones that they must follow, had they been queued with them.
            if self._unwanted:
                self._reset_unwanted()
            if self._owes_last_ping:
                self._owes_last_ping = False
                self.ping(_GOODBYE)
        if self._waiting_for_room:
            self._offer_room()
        return data

    def close(self) -> None:
        self.is_over = True
        while self.calls:
            self.calls.popitem()[1].closed()
        # A cycle with the connection would keep unsent replies until a garbage collection.
        self._open_call = self._wake = _nothing

    def _dispatch(self) -> bool:
        events: list[Any] = self._h2.events()
        if self.is_over or not events:
            return False
        calls = self.calls
        # A large message is many frames in a row, which its call is given together.
        chunks: list[bytes] = []
        chunks_id = 0
        for event in events:
            kind = type(event)
            if chunks and (kind is not ngh2.DataReceived or event.stream_id != chunks_id):
                calls[chunks_id].received(chunks, False)
                chunks = []
            if kind is ngh2.DataReceived:
                chunks.append(event.data)
                chunks_id = event.stream_id
                if event.end_stream:
                    calls[chunks_id].received(chunks, True)
                    chunks = []
            elif kind is ngh2.RequestReceived:
                call = calls[event.stream_id] = self._open_call(event.stream_id, event.headers)
                if event.end_stream:
                    call.received([], True)
            elif kind is ngh2.StreamClosed:
                # A stream with malformed headers closes without having been opened.
                if closing := calls.pop(event.stream_id, None):
                    closing.closed()
            elif kind is ngh2.TrailersReceived:
                calls[event.stream_id].received([], True)
            elif kind is ngh2.PingAcknowledged and event.opaque_data == _GOODBYE:
                self.refuse_new_calls()
            elif kind is ngh2.ConnectionClosed:
                self.close()
                break
        if chunks:
            calls[chunks_id].received(chunks, False)
        return True

    # For calls

    def acknowledge(self, stream_id: int, nbytes: int) -> None:
        """Lets the caller send that many more."""
        try:
            self._h2.acknowledge_received_data(nbytes, stream_id)
            if self._h2.want_write:
                self._wake()
        except ngh2.NGH2Error:
            pass

    def send(
        self, stream_id: int, headers: Headers | None, body: tuple[bytes, ...], trailers: Headers | None
    ) -> None:
        h2 = self._h2
        try:
            if headers:
                h2.send_response(stream_id, headers)
            for part in body:
                h2.send_data(stream_id, part)
            if trailers:
                h2.send_trailers(stream_id, trailers)
        except ngh2.NGH2Error:
            return
        if stream_id in self._backlogs:
            self._backlogs[stream_id] += sum(map(len, body))
        self._wake()

    def send_only(self, stream_id: int, headers: Headers) -> None:
        with suppress(ngh2.NGH2Error):
            self._h2.send_response(stream_id, headers, end_stream=True)
        self._wake()

    def stop_caller(self, stream_id: int, *, has_body: bool) -> None:
        """Resets the stream once its answer has left. Any sooner, the reset would replace the answer."""
        self._unwanted[stream_id] = has_body

    async def room_to_send(self, stream_id: int) -> None:
        if self._h2.queued_body_size(stream_id) > _MAX_QUEUED_BYTES:
            room = self._waiting_for_room[stream_id] = asyncio.get_running_loop().create_future()
            try:
                await room
            finally:
                del self._waiting_for_room[stream_id]

    def _offer_room(self) -> None:
        for stream_id, room in self._waiting_for_room.items():
            if not room.done() and self._h2.queued_body_size(stream_id) <= _MAX_QUEUED_BYTES:
                room.set_result(None)

    def _reset_unwanted(self) -> None:
        for stream_id, has_body in list(self._unwanted.items()):
            if stream_id in self.calls:
                if has_body and self._is_held_up(stream_id):
                    continue
                self._reset(stream_id, ngh2.ErrorCode.NO_ERROR)
            del self._unwanted[stream_id]

    def _is_held_up(self, stream_id: int) -> bool:
        """Trailers after a body wait for an open window too."""
        window = min(self._h2.remote_window_size, self._h2.stream_remote_window_size(stream_id))
        return window <= 0 or self._h2.queued_body_size(stream_id) > 0

    def _reset(self, stream_id: int, code: ngh2.ErrorCode) -> None:
        self._h2.reset_stream(stream_id, code)
        self._wake()

    # For the connection

    @property
    def unsent_bytes(self) -> int:
        return self._h2.queued_body_size()

    def check_readers(self, least_bytes: float, *, is_moving: bool) -> None:
        """Resets streams that took too little since the last check. On a connection that `is_moving`, one
        with an open window is only waiting its turn. One that took all that waited then is just quiet."""
        before, self._backlogs = self._backlogs, {}
        was_waiting, self._unsent_at_check = self._unsent_at_check, {}
        for stream_id in self.calls:
            if unsent := self._h2.queued_body_size(stream_id):
                self._backlogs[stream_id] = self._unsent_at_check[stream_id] = unsent
                due = min(least_bytes, was_waiting.get(stream_id, 0))
                is_slow = stream_id in before and before[stream_id] - unsent < due
                if is_slow and not (is_moving and self._h2.stream_remote_window_size(stream_id) > 0):
                    self._reset(stream_id, ngh2.ErrorCode.ENHANCE_YOUR_CALM)

    def ping(self, payload: bytes = bytes(8)) -> None:
        with suppress(ngh2.NGH2Error):
            self._h2.ping(payload)
        self._wake()

    def say_goodbye(self) -> None:
        """Calls that are on their way are still served: they arrive before a ping's acknowledgement."""
        with suppress(ngh2.NGH2Error):
            self._h2.send_shutdown_notice()
            self._owes_last_ping = True
        self._wake()

    def refuse_new_calls(self) -> None:
        """The session is over once the open ones have ended."""
        with suppress(ngh2.NGH2Error):
            self._h2.send_goaway()
        self._wake()
