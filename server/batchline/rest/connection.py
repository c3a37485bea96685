"""uvicorn's HTTP connection, with the few changes that an inference server needs on every route."""

import asyncio
from typing import Any

import httptools
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from batchline.rest.handler import Response, error_response
from batchline_protos.errors import InvalidInputError


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mid_message = False
        """Whether uvicorn's parser has begun a request and not reached its end."""
        self.last_active = self.loop.time()
        self._running_cycle: RequestResponseCycle | None = None

    def write_response(self, response: Response, *, keep_alive: bool) -> None:
        status, headers, body = response
        fields = [*headers, (b"content-length", b"%d" % len(body))]
        if not keep_alive:
            fields.append((b"connection", b"close"))
        self.transport.writelines([_head(STATUS_LINE[status], fields), body])
        if not keep_alive:
            self.transport.close()

    # Parsing

    def data_received(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._refuse_malformed()
                return

    def on_message_begin(self) -> None:
        self.mid_message = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise ValueError("CONNECT is not served")  # The parser raises this as an error of its own.

    def on_message_complete(self) -> None:
        self.mid_message = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _decline_upgrade(self) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2 in a header, at which the parser drops the body.
        Returns the request's head without the offer, for a new parser to read."""
        start_line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        return _head(start_line, [field for field in self.headers if field[0] != b"upgrade"])

    def _refuse_malformed(self) -> None:
        self.mid_message = True
        if self.cycle and not (self.cycle.response_complete or self.cycle.more_body):
            # An earlier request is still owed its reply, which a 400 now would be taken for.
            self.cycle.keep_alive = False
        elif not self.transport.is_closing():
            error = InvalidInputError("the request is not valid HTTP/1.1")
            self.write_response(error_response(error), keep_alive=False)

    # Callers that leave, or stay idle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_timer.cancel()
        # uvicorn tells only the newest cycle, which under pipelining is not the one that is running.
        if self._running_cycle:
            self._running_cycle.disconnected = True
            self._running_cycle.message_event.set()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._running_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        self.last_active = self.loop.time()

    def _close_if_idle(self) -> None:
        """One timer for the connection's whole life replaces uvicorn's timer for each request."""
        busy = self.cycle and not self.cycle.response_complete
        remaining = self.timeout_keep_alive - (0 if busy else self.loop.time() - self.last_active)
        if remaining > 0:
            self._idle_timer = self.loop.call_later(remaining, self._close_if_idle)
        else:
            self.transport.close()


def _head(start_line: bytes, fields: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([start_line, *(b"%b: %b\r\n" % field for field in fields), b"\r\n"])
