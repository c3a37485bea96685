"""The direct path: ordinary inference requests go from uvicorn's connection straight to the handler.

It saves a task, a future and an ASGI scope on each request. Anything unusual (another route, a query string,
a chunked or oversize body, `Expect`, a pipelined request, a slow reader, a browser, a refusal) is left to
uvicorn and FastAPI.
"""

import asyncio
from functools import lru_cache
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from batchline.rest.coding import JSON, Response
from batchline.rest.connection import Connection
from batchline.rest.framing import BodyBuffer
from batchline.rest.handler import RestInference, RestService
from batchline.rest.heads import END_OF_HEAD, InferHead, InferHeads

# Above this, sending the head and the body apart is cheaper than copying them together.
_MAX_COPIED_BYTES = 1 << 14


@lru_cache(1024)
def _json_head(length: int) -> bytes:
    return STATUS_LINE[200] + b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % length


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
    def __init__(self, *args: Any, service: RestService, heads: InferHeads, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._service = service
        self._heads = heads
        self._direct_cycle = self.cycle = cast(RequestResponseCycle, _DirectCycle())
        self._inference: RestInference | None = None
        self._unfinished: tuple[InferHead, BodyBuffer] | None = None
        """A direct request whose body is still arriving."""
        self._missing_bytes = 0

    def data_received(self, data: bytes) -> None:
        if self._unfinished:
            self._read_body(*self._unfinished, memoryview(data))
            return
        if self.mid_message or self.flow.write_paused or not self.cycle.response_complete:
            super().data_received(data)
            return
        head_bytes, has_ended, body = data.partition(END_OF_HEAD)
        head = self._heads[head_bytes] if has_ended else None
        if not (head and self.gate.admits(head.framing.headers)):
            super().data_received(data)
            return
        cycle = self.cycle = self._direct_cycle
        cycle.response_complete = False
        cycle.keep_alive = head.keep_alive and not self.server_state.lame_duck
        if len(body) == head.content_length:
            self._inference = inference = head.kind(self._service, head.framing, body, self._send)
            inference.begin(head.model, head.version)
        else:
            self._unfinished, self._missing_bytes = (head, BodyBuffer(head.framing)), head.content_length
            cycle.more_body = True
            self.upload_began()
            self._read_body(*self._unfinished, memoryview(body))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._inference:
            self._inference.abandon()

    def running_cycle(self) -> RequestResponseCycle | None:
        return self._direct_cycle if self._inference else super().running_cycle()

    def upload_ended(self) -> None:
        super().upload_ended()
        self._unfinished = None

    def _read_body(self, head: InferHead, buffer: BodyBuffer, data: memoryview) -> None:
        chunk, pipelined = data[: self._missing_bytes], data[self._missing_bytes :]
        self._missing_bytes -= buffer.write(chunk)
        if not self.upload_grew(len(chunk)) or self._missing_bytes:
            return
        self.upload_ended()
        self._direct_cycle.more_body = False
        self._inference = inference = head.kind(self._service, head.framing, buffer.body(), self._send)
        inference.begin(head.model, head.version)
        if pipelined and head.keep_alive:
            super().data_received(bytes(pipelined))

    def _send(self, response: Response) -> None:
        cycle, transport = self._direct_cycle, self.transport
        cycle.response_complete = True
        self._inference = None
        if transport.is_closing():
            return
        status, headers, body = response
        if (
            headers is JSON
            and type(body) is bytes
            and status == 200
            and cycle.keep_alive
            and len(body) < _MAX_COPIED_BYTES
        ):
            transport.write(_json_head(len(body)) + body)
        else:
            self.write_response(response, keep_alive=cycle.keep_alive)
        self.last_active = monotonic()
        if self.pipeline:
            self.on_response_complete()
