"""The direct path: ordinary inference requests go from uvicorn's connection straight to the handler.

It saves a task, a future and an ASGI scope on each request. Anything unusual (another route, a query string,
a chunked or oversize body, `Expect`, a pipelined request, a slow reader, a browser, a refusal) is left to
uvicorn and FastAPI.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest.connection import Connection
from batchline.rest.handler import JSON, Response, RestInference
from batchline.rest.heads import END_OF_HEAD, MAX_HEAD_BYTES, InferHead, read_infer_head

_JSON_REPLY = STATUS_LINE[200] + b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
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


class DirectConnection(Connection):
    def __init__(self, *args: Any, registry: Registry, options: ServerOptions, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._registry = registry
        self._options = options
        self._direct_cycle = self.cycle = cast(RequestResponseCycle, _DirectCycle())
        self._inference: RestInference | None = None
        self._unfinished: InferHead | None = None
        """The head of a direct request whose body is still arriving."""
        self._chunks: list[bytes] = []
        self._missing_bytes = 0

    def data_received(self, data: bytes) -> None:
        if self._unfinished:
            self._read_body(self._unfinished, data)
            return
        head_end = data.find(END_OF_HEAD, 0, MAX_HEAD_BYTES)
        if (
            head_end > 0
            and self.cycle.response_complete
            and not (self.mid_message or self.flow.write_paused)
            and (head := read_infer_head(data[:head_end]))
            and head.content_length <= self._options.max_request_bytes
            and self.gate.admits(head.headers)
        ):
            cycle = self.cycle = self._direct_cycle
            cycle.response_complete = False
            cycle.keep_alive = head.keep_alive and not self.server_state.lame_duck
            body = data[head_end + 4 :]
            if len(body) == head.content_length:
                self._start(head, body)
            else:
                self._unfinished, self._missing_bytes = head, head.content_length
                cycle.more_body = True
                self.upload_began()
                self._read_body(head, body)
        else:
            super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._inference:
            self._inference.abandon()

    def running_cycle(self) -> RequestResponseCycle | None:
        return self._direct_cycle if self._inference else super().running_cycle()

    def upload_ended(self) -> None:
        super().upload_ended()
        if self._unfinished:
            self._chunks.clear()
            self._unfinished = None

    def _read_body(self, head: InferHead, data: bytes) -> None:
        chunk, pipelined = data[: self._missing_bytes], data[self._missing_bytes :]
        self._chunks.append(chunk)
        self._missing_bytes -= len(chunk)
        if not self.upload_grew(len(chunk)) or self._missing_bytes:
            return
        body = b"".join(self._chunks)
        self.upload_ended()
        self._direct_cycle.more_body = False
        self._start(head, body)
        if pipelined and head.keep_alive:
            super().data_received(pipelined)

    def _start(self, head: InferHead, body: bytes) -> None:
        self._inference = inference = head.kind(self._options, head.headers, body, self._send)
        inference.start(self._registry, head.model, head.version)

    def _send(self, response: Response) -> None:
        cycle, transport = self._direct_cycle, self.transport
        cycle.response_complete = True
        self._inference = None
        if transport.is_closing():
            return
        status, headers, body = response
        if headers is JSON and status == 200 and cycle.keep_alive and len(body) < _MAX_COPIED_BYTES:
            transport.write(_JSON_REPLY % (len(body), body))
        else:
            self.write_response(response, keep_alive=cycle.keep_alive)
        self.last_active = self.loop.time()
        if self.pipeline:
            self.on_response_complete()
