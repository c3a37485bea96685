"""The direct path: ordinary inference requests go from uvicorn's parser straight to the handler.

It saves a task, a future, an ASGI scope and a timer on each request. Anything unusual (another route, a query
string, a chunked or oversize body, `Expect`, a pipelined request, a slow reader) is left to uvicorn and so to
FastAPI.
"""

import asyncio
import re
from functools import lru_cache
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest.handler import JSON, Response, RestInference, error_response
from batchline_protos.errors import InvalidInputError

_INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_UNUSUAL_HEADERS = frozenset({b"expect", b"transfer-encoding", b"upgrade"})
_MAX_TARGET_BYTES = 1024
_JSON_HEAD = STATUS_LINE[200] + b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
# Above this, sending the head and the body apart is cheaper than copying them together.
_MAX_COPIED_BYTES = 1 << 14


class _DirectCycle:
    """Stands in for uvicorn's cycle during a direct request, so that uvicorn queues pipelined requests behind
    it, and waits for it at shutdown. It has just the fields that uvicorn's protocol touches."""

    def __init__(self) -> None:
        self.response_complete = True
        self.response_started = False
        self.more_body = False
        self.disconnected = False
        self.keep_alive = True
        self.message_event = asyncio.Event()


class DirectProtocol(HttpToolsProtocol):
    registry: Registry
    options: ServerOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._direct_cycle = cast(RequestResponseCycle, _DirectCycle())
        self._serving = self.cycle = self._direct_cycle
        """The cycle being answered. With pipelining, `cycle` is a later one."""
        self._inference: RestInference | None = None
        self._target = b""
        self._fields: list[tuple[bytes, bytes]] = []
        self._direct: tuple[str, str, dict[bytes, bytes]] | None = None
        """The model, version and headers of a direct request that is being read."""
        self._chunks: list[bytes] = []
        self._last_active = 0.0

    # Reading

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

    def _decline_upgrade(self) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2 in a header, at which the parser drops the body.
        Returns the request's head without the offer, for a new parser to read."""
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self._target)
        self.parser = httptools.HttpRequestParser(self)
        return _head(start, [field for field in self._fields if field[0] != b"upgrade"])

    def _refuse_malformed(self) -> None:
        if self.cycle.response_complete or self.cycle.more_body:
            error = InvalidInputError("the request is not valid HTTP/1.1")
            self._write(error_response(error), keep_alive=False)
        else:
            # An earlier request is still owed its reply, which a 400 now would be taken for.
            self.cycle.keep_alive = False

    def on_message_begin(self) -> None:
        self._target = b""
        self._fields = []

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser, headers = self.parser, dict(self._fields)
        if (
            self.cycle.response_complete
            and parser.get_method() == b"POST"
            and len(self._target) < _MAX_TARGET_BYTES
            and (route := _infer_route(self._target))
            and _UNUSUAL_HEADERS.isdisjoint(headers)
            and int(headers.get(b"content-length", 0)) <= self.options.max_request_bytes
            and parser.get_http_version() == "1.1"
            and not self.flow.write_paused
        ):
            cycle = self._serving = self.cycle = self._direct_cycle
            cycle.response_complete = False
            cycle.keep_alive = parser.should_keep_alive()
            self._direct = (*route, headers)
            return
        if parser.should_upgrade():
            if b"upgrade" not in headers:
                raise ValueError("CONNECT is not served")  # Comes out of the parser as its own error.
            return
        super().on_message_begin()
        super().on_url(self._target)
        for name, value in self._fields:
            super().on_header(name, value)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._direct:
            self._chunks.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._direct:
            if not self.parser.should_upgrade():
                super().on_message_complete()
            return
        (name, version, headers), self._direct = self._direct, None
        self._inference = inference = RestInference(self.options, headers, b"".join(self._chunks), self._send)
        self._chunks.clear()
        inference.start(self.registry, name, version)

    # Replying

    def _send(self, response: Response) -> None:
        cycle, transport = self._direct_cycle, self.transport
        cycle.response_complete = True
        self._inference = None
        if transport.is_closing():
            return
        status, headers, body = response
        if headers is JSON and status == 200 and cycle.keep_alive and len(body) < _MAX_COPIED_BYTES:
            transport.write(_JSON_HEAD % (len(body), body))
        else:
            self._write(response, keep_alive=cycle.keep_alive)
        self._last_active = self.loop.time()
        if self.pipeline:
            self.on_response_complete()

    def _write(self, response: Response, *, keep_alive: bool) -> None:
        status, headers, body = response
        fields = [*headers, (b"content-length", b"%d" % len(body))]
        if not keep_alive:
            fields.append((b"connection", b"close"))
        self.transport.writelines([_head(STATUS_LINE[status], fields), body])
        if not keep_alive:
            self.transport.close()

    # The connection

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_active = self.loop.time()
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_timer.cancel()
        # uvicorn tells only the newest cycle, which under pipelining is not the one being answered.
        self._serving.disconnected = True
        self._serving.message_event.set()
        if self._inference:
            self._inference.abandon()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._serving = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        self._last_active = self.loop.time()

    def _close_if_idle(self) -> None:
        """One timer for the connection's whole life replaces uvicorn's timer for each request."""
        idle_seconds = self.loop.time() - self._last_active if self.cycle.response_complete else 0
        if idle_seconds >= self.timeout_keep_alive:
            self.transport.close()
        else:
            self._idle_timer = self.loop.call_later(
                self.timeout_keep_alive - idle_seconds, self._close_if_idle
            )


def direct_protocol(registry: Registry, options: ServerOptions) -> type[DirectProtocol]:
    """uvicorn is given a class, so what its connections share has to be class attributes."""
    return type("DirectProtocol", (DirectProtocol,), {"registry": registry, "options": options})


def _head(start_line: bytes, fields: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([start_line, *(b"%b: %b\r\n" % field for field in fields), b"\r\n"])


@lru_cache(maxsize=1024)
def _infer_route(target: bytes) -> tuple[str, str] | None:
    if not target.isascii() or b"?" in target or b"#" in target:
        return None
    match = _INFER_PATH.fullmatch(unquote(target.decode()))
    return (match[1], match[2] or "") if match else None
