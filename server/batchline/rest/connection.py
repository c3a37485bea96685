"""uvicorn's HTTP connection, with the few changes that an inference server needs on every route."""

import asyncio
import math
from time import monotonic
from typing import Any

import httptools
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from batchline.access.gate import Gate
from batchline.access.limits import MAX_HEAD_BYTES, MIN_BYTES_PER_SECOND
from batchline.rest.coding import Response
from batchline.rest.errors import error_response
from batchline.sending import Progress, close_when_sent, progress_of
from batchline_protos.errors import BatchlineError, InvalidInputError, TooLargeError, UnavailableError

_LINGER_SECONDS = 2
# uvicorn reads on after each reply, however many requests already wait their turn.
_MAX_PIPELINED = 256


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, gate: Gate, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.gate = gate
        self.mid_message = False
        """Whether uvicorn's parser has begun a request and not reached its end."""
        self.last_active = monotonic()
        self._running_cycle: RequestResponseCycle | None = None
        self._is_in_head = False
        self._field_bytes = 0
        """Of headers or trailers, which the parser gathers out of sight. Their first read is free."""
        self._held_bytes = 0
        self._lately_received: float | None = None
        """Since the last look, of a request that began before it. None between requests."""
        self._sending = (Progress(False, 0), 0.0)
        """At the last look, with `last_active`."""
        self._turned_away = False

    def write_response(self, response: Response, *, keep_alive: bool) -> None:
        status, headers, body = response
        pieces = [body] if isinstance(body, bytes) else body
        fields = [*headers, (b"content-length", b"%d" % sum(map(len, pieces)))]
        if not keep_alive:
            fields.append((b"connection", b"close"))
        self.transport.writelines([_head(STATUS_LINE[status], fields), *pieces])
        if not keep_alive:
            close_when_sent(self.transport)

    # Parsing

    def data_received(self, data: bytes) -> None:
        while data and not self._turned_away:
            try:
                self._field_bytes += len(data)
                self.parser.feed_data(data)
                if self.mid_message:
                    self._check_head_size(self._field_bytes)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._turn_away(InvalidInputError("the request is not valid HTTP/1.1"))
                return

    def on_message_begin(self) -> None:
        self.mid_message, self._is_in_head, self._field_bytes = True, True, 0
        self.upload_began()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._is_in_head, self._field_bytes = False, 0
        self._check_head_size(len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers))
        if len(self.pipeline) >= _MAX_PIPELINED:
            self._turn_away(UnavailableError(f"over {_MAX_PIPELINED} requests are pipelined"))
        if self._turned_away:
            return
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.headers = []  # Trailers would join the request's headers, after the gate has seen those.
        elif self.parser.get_method() == b"CONNECT":
            raise ValueError("CONNECT is not served")  # The parser raises this as an error of its own.

    def on_body(self, body: bytes) -> None:
        self._field_bytes = 0
        if not self._turned_away and self.upload_grew(len(body), is_kept=not self.cycle.response_complete):
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._turned_away:
            return
        self.mid_message = False
        self.upload_ended()
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _check_head_size(self, size: int) -> None:
        if size > MAX_HEAD_BYTES:
            self._turn_away(TooLargeError(f"the request's headers are over {MAX_HEAD_BYTES} bytes"), 431)

    def _decline_upgrade(self) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2 in a header, at which the parser drops the body.
        Returns the request's head without the offer, for a new parser to read."""
        version = self.parser.get_http_version().encode()
        start_line = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
        self.parser = httptools.HttpRequestParser(self)
        return _head(start_line, [field for field in self.headers if field[0] != b"upgrade"])

    # Uploads

    def upload_began(self) -> None:
        self._lately_received = math.inf

    def upload_grew(self, nbytes: int, *, is_kept: bool = True) -> bool:
        """False if there is no room for it, and the caller has been told so."""
        self._lately_received = (self._lately_received or 0) + nbytes
        if is_kept:
            self._held_bytes += nbytes
            try:
                self.gate.limits.hold(nbytes)
            except UnavailableError as error:
                self._turn_away(error)
        return not self._turned_away

    def upload_ended(self) -> None:
        self.gate.limits.release(self._held_bytes)
        self._held_bytes, self._lately_received = 0, None

    def _turn_away(self, error: BatchlineError, status: int | None = None) -> None:
        """Refuses the request that is arriving, and drops all that follows. Closing at once would reset the
        connection, and the caller might never read why."""
        if self._turned_away or self.transport.is_closing():
            self._turned_away = True
            return
        self._turned_away = self.mid_message = True
        self.upload_ended()
        cycle: RequestResponseCycle | None = self.cycle
        if self.pipeline and self.cycle.more_body:
            self.pipeline.popleft()
            cycle = self.pipeline[0][0] if self.pipeline else self.running_cycle()
        if cycle and not (cycle.response_complete or cycle.more_body):
            cycle.keep_alive = False  # An earlier request is owed its reply, which this would be taken for.
            return
        if cycle and not cycle.response_complete:
            cycle.disconnected = cycle.response_complete = True
            cycle.message_event.set()
        own_status, headers, body = error_response(error)
        self.write_response(
            (status or own_status, (*headers, (b"connection", b"close")), body), keep_alive=True
        )
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    # Callers that leave, stall, or stay idle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_later()
        try:
            self.gate.limits.connect()
        except UnavailableError as error:
            self._turn_away(error)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self.upload_ended()
        self.gate.limits.disconnect()
        # uvicorn tells only the newest cycle, which under pipelining is not the one that is running.
        if self._running_cycle:
            self._running_cycle.disconnected = True
            self._running_cycle.message_event.set()

    def running_cycle(self) -> RequestResponseCycle | None:
        """That of the request which the pipelined ones wait for."""
        return self._running_cycle

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._running_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        self.last_active = monotonic()
        if self.transport.is_closing():
            close_when_sent(self.transport)

    def shutdown(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self.cycle.keep_alive = False
        else:
            close_when_sent(self.transport)

    def _look_later(self) -> None:
        """One timer for the connection's whole life replaces a timer for each request."""
        self._period = min(self.gate.limits.stall_seconds, self.timeout_keep_alive)
        self._timer = self.loop.call_later(self._period, self._look)

    def _look(self) -> None:
        self._look_later()
        least = MIN_BYTES_PER_SECOND * self._period
        now = progress_of(self.transport)
        (before, last_active), self._sending = self._sending, (now, self.last_active)
        if now.is_waiting:
            is_same_reply = before.is_waiting and last_active == self.last_active
            if is_same_reply and 0 <= now.position - before.position < least:
                self.transport.abort()
        elif self._lately_received is not None and not (self.flow.read_paused or self.pipeline):
            if self._lately_received >= least:
                self._lately_received = 0
            elif not self._is_in_head and self.cycle.response_complete:
                close_when_sent(self.transport)  # It was answered before its body.
            else:
                self._turn_away(InvalidInputError("the request came too slowly (--stall-seconds)"), 408)
        elif monotonic() - self.last_active >= self.timeout_keep_alive and (
            not self.cycle or self.cycle.response_complete
        ):
            close_when_sent(self.transport)


def _head(start_line: bytes, fields: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([start_line, *(b"%b: %b\r\n" % field for field in fields), b"\r\n"])
