"""One socket: its reads and writes, its stalls, and its ending."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import cast

from batchline.access.limits import MIN_BYTES_PER_SECOND, Limits
from batchline.grpc.http2.headers import Headers, read_head
from batchline.grpc.http2.routing import Router, refused
from batchline.grpc.http2.session import Receiver, Session
from batchline.options import ServerOptions
from batchline.sending import Progress, close_when_sent, progress_of
from batchline_protos.errors import UnavailableError

log = logging.getLogger("batchline")

_CHUNK_BYTES = 1 << 20
_MAX_COPIED_BYTES = 16 << 10
_LINGER_SECONDS = 2
# How long a stopping server waits for a peer to acknowledge the goodbye.
_QUIET_SECONDS = 0.5
# Connections that were made together should not all come back together.
_AGE_JITTER = 0.1
_WRONG_PORT = b'{"error":"this port serves gRPC, over HTTP/2; REST is on --http-port"}'
_NOT_HTTP2 = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_WRONG_PORT), _WRONG_PORT)
)


class Connections:
    """What a listener's connections share.

    In a turn of the loop they all read, then all parse, and then all write. System calls evict the
    interpreter's code from the caches, so keeping them apart from it makes a small call a sixth cheaper.
    """

    def __init__(self) -> None:
        self.read_buffer = memoryview(bytearray(_CHUNK_BYTES))
        self._open: set[Connection] = set()
        self._one_closed = asyncio.Event()
        self._reads: list[tuple[Connection, bytes]] = []
        self._with_output: dict[Connection, None] = {}
        """Each once, or its second output would be taken before its first had all been written."""
        self._is_write_due = False
        self._loop = asyncio.get_running_loop()

    def add(self, connection: "Connection") -> None:
        self._open.add(connection)

    def remove(self, connection: "Connection") -> None:
        self._open.discard(connection)
        self._one_closed.set()

    def parse_soon(self, connection: "Connection", data: bytes) -> None:
        if not self._reads:
            self._loop.call_soon(self.parse)
        self._reads.append((connection, data))

    def parse(self) -> None:
        reads, self._reads = self._reads, []
        was_due, self._is_write_due = self._is_write_due, True
        for connection, data in reads:
            connection.parse(data)
        if not was_due:
            # This follows the batches that the calls have just asked for, and sends their replies too.
            self._loop.call_soon(self._write)

    def write_soon(self, connection: "Connection") -> None:
        if not self._is_write_due:
            self._is_write_due = True
            self._loop.call_soon(self._write)
        self._with_output[connection] = None

    def _write(self) -> None:
        connections, self._with_output, self._is_write_due = self._with_output, {}, False
        for connection, data in zip(connections, [each.output() for each in connections], strict=True):
            connection.write(data)

    async def drain(self) -> None:
        for connection in self._open:
            connection.retire(_QUIET_SECONDS)
        while self._open:
            self._one_closed.clear()
            await self._one_closed.wait()


class Connection(asyncio.BufferedProtocol):
    def __init__(self, group: Connections, router: Router, limits: Limits, options: ServerOptions) -> None:
        self._group = group
        self._router = router
        self._limits = limits
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._session = Session(self._open_call, self._wake)
        self._last_headers: Headers = ()
        self._last_head = read_head(())
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._period = min(limits.stall_seconds, options.keep_alive_seconds)
        self._refusal: UnavailableError | None = None
        self._is_paused = self._is_retiring = self._is_ending = False
        self._written_bytes = 0
        self._at_last_look = Progress(False, 0)
        self._heard_at = self._busy_at = monotonic()
        self._asked_at: float | None = self._heard_at
        """Since when the peer has owed its greeting or an answer to a ping."""
        self._is_mid_frame = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._group.add(self)
        self._after("look", self._period, self._look)
        try:
            self._limits.connect()
        except UnavailableError as error:
            self._refusal = error
            self._after("refusal", _LINGER_SECONDS, self._transport.abort)
        if max_age := self._options.grpc_max_age_seconds:
            age = max_age * random.uniform(1 - _AGE_JITTER, 1 + _AGE_JITTER)
            self._after("age", age, lambda: self.retire(self._limits.stall_seconds))

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_ending = True
        self._session.close()
        while self._timers:
            self._timers.popitem()[1].cancel()
        self._limits.disconnect()
        self._group.remove(self)

    def _open_call(self, stream_id: int, headers: Headers) -> Receiver:
        if self._refusal:
            self.retire(_QUIET_SECONDS)
            return refused(self._session, stream_id, self._refusal)
        if headers != self._last_headers:
            self._last_headers, self._last_head = headers, read_head(headers)
        return self._router.open_call(self._session, stream_id, self._last_head)

    def _after(self, name: str, seconds: float, action: Callable[[], None]) -> None:
        if name in self._timers:
            self._timers[name].cancel()
        self._timers[name] = self._loop.call_later(seconds, action)

    # Reading and writing

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._group.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        data = self._group.read_buffer[:nbytes]
        if nbytes <= _MAX_COPIED_BYTES:
            self._group.parse_soon(self, data.tobytes())
        else:
            self._group.parse()
            self.parse(data)

    def parse(self, data: bytes | memoryview) -> None:
        if self._is_ending:
            return
        try:
            self._is_mid_frame = not self._session.receive(data)
        except Exception:
            self._fail()
            return
        if not self._is_mid_frame:
            self._heard_at, self._asked_at = monotonic(), None
        elif self._session.is_over and not self._written_bytes and bytes(data[:3]) != b"PRI":
            self._transport.write(_NOT_HTTP2)
        if self._session.is_over:
            self._busy_at = monotonic()
            self._end()

    def pause_writing(self) -> None:
        """Replies now wait in the session, where streams see them. Reading on would only add to them."""
        self._is_paused = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_paused = False
        self._transport.resume_reading()
        self._wake()

    def _wake(self) -> None:
        self._group.write_soon(self)

    def output(self) -> bytes | None:
        """None while nothing may be written."""
        if self._session.calls:
            self._busy_at = monotonic()
        if self._is_paused or self._is_ending or self._transport.is_closing():
            return None
        try:
            return self._session.output(_CHUNK_BYTES)
        except Exception:
            self._fail()
            return None

    def write(self, data: bytes | None) -> None:
        while data is not None and not self._transport.is_closing():
            self._written_bytes += len(data)
            self._transport.write(data)
            if self._session.is_over:
                self._end()
            data = self.output() if len(data) == _CHUNK_BYTES else None

    # Ending

    def retire(self, patience_seconds: float) -> None:
        """Asks the peer to call elsewhere, and closes once its calls have ended."""
        if not self._is_retiring:
            self._is_retiring = True
            self._session.say_goodbye()
        self._after("goodbye", patience_seconds, self._session.refuse_new_calls)

    def _fail(self) -> None:
        """An exception must not reach the group, where others' bytes are waiting their turn."""
        log.exception("a gRPC connection failed")
        self._is_ending = True
        self._transport.abort()

    def _end(self) -> None:
        self._is_ending = True
        if self._transport.can_write_eof() and not self._transport.is_closing():
            with suppress(OSError):
                self._transport.write_eof()
        self._close_when_read()

    def _close_when_read(self) -> None:
        """Anything that the peer sends to a closed socket resets it, which destroys replies on their way.
        A peer that is awake closes first, and one that has long been idle is not waited for."""
        if progress_of(self._transport).is_waiting:
            self._busy_at = monotonic()
        if (remaining := self._busy_at + _LINGER_SECONDS - monotonic()) > 0:
            self._after("linger", remaining, self._close_when_read)
        else:
            close_when_sent(self._transport)

    # Peers that stall or vanish

    def _look(self) -> None:
        """One timer for the connection's whole life replaces a timer for each call."""
        self._after("look", self._period, self._look)
        least_bytes = MIN_BYTES_PER_SECOND * self._period
        now = progress_of(self._transport, self._written_bytes)
        before, self._at_last_look = self._at_last_look, now
        is_moving = now.position - before.position >= least_bytes
        if now.is_waiting and before.is_waiting and not is_moving:
            self._transport.abort()
        elif not (self._is_paused or before.is_waiting or self._is_ending):
            # Reading stops while writes wait, and that time is not held against a sender.
            self._session.check_readers(least_bytes, is_moving=is_moving)
            for call in self._session.calls.values():
                call.check_sender(least_bytes)
            self._check_alive()

    def _check_alive(self) -> None:
        """A peer can't answer a ping from within a frame, so this also finds one that never ends a frame."""
        now = monotonic()
        if self._asked_at is not None:
            # Timers may be a little early.
            if now - self._asked_at > self._limits.stall_seconds - self._period / 2:
                self._transport.abort()
        elif self._is_mid_frame or now - self._heard_at >= self._options.keep_alive_seconds:
            self._asked_at = now
            self._session.ping()
