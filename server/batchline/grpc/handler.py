"""gRPC inference, unary and streaming."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import cast

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import is_grpc_caller
from batchline.grpc.table import Abandon, Answer, Metadata, Payload, Respond, awaitable_answer
from batchline.inference import Inference
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline_protos.codecs import grpc
from batchline_protos.errors import BatchlineError, UnavailableError
from batchline_protos.messages import Reply, Request

# Reading stops while a stream has this many replies owed, so a fast sender is slowed and not refused.
_MAX_OWED_REPLIES = 128


class _GrpcInference(Inference[bytes]):
    __slots__ = ("_buffers", "_envelope", "_form", "_metadata", "_respond")

    transport = "grpc"

    def __init__(self, form: str, payload: Payload, metadata: Metadata, respond: Respond) -> None:
        self._envelope, self.request_id, self._buffers = grpc.parse_request(payload)
        self._metadata = metadata
        self._respond = respond
        self.from_amdinfer = is_grpc_caller(metadata, self._envelope.message)
        if self.from_amdinfer:
            form = "typed"  # Its client crashes on a raw reply.
        elif form == "mirror":
            form = "typed" if self._envelope.is_typed else "raw"
        self._form = form

    def submit(self, registry: Registry) -> Abandon:
        self.start(registry, self._envelope.model_name, self._envelope.model_version)
        # A parsed message holds a second copy of the tensors.
        del self._envelope, self._buffers
        return self.abandon

    def decode(self) -> Request:
        if self._envelope.is_typed and (self.from_amdinfer or self.model.declared.lenient):
            strings.read_grpc_strings(self._envelope.message, from_amdinfer=self.from_amdinfer)
        return grpc.decode_request(self._envelope, self.request_id, self._buffers)

    def encode(self, reply: Reply) -> bytes:
        return b"".join(self._pieces(reply))

    def respond(self, answer: bytes | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        self._respond(answer, trace_headers)

    def caller_headers(self) -> Mapping[str, str]:
        return self._metadata

    def _pieces(self, reply: Reply) -> list[Payload]:
        model = self.model.name, self.model.version
        adapt = strings.write_grpc_strings if self.from_amdinfer else None
        return grpc.encode_reply(model, self.request_id, reply, self._form, adapt)


class _StreamedInference(_GrpcInference):
    """A failure is a message like any other, and leaves the stream open."""

    __slots__ = ()

    def encode(self, reply: Reply) -> bytes:
        return grpc.streamed_reply(self._pieces(reply))

    def respond(self, answer: bytes | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        if isinstance(answer, BatchlineError):
            answer = grpc.streamed_error(self.request_id, str(answer) or answer.outcome)
        self._respond(answer, trace_headers)


class InferMethods:
    def __init__(self, registry: Registry, options: ServerOptions) -> None:
        self._registry = registry
        self._form = options.grpc_outputs

    def unary(self, payload: Payload, metadata: Metadata, respond: Respond) -> Abandon:
        return _GrpcInference(self._form, payload, metadata, respond).submit(self._registry)

    async def stream(
        self, payloads: AsyncIterator[Payload], metadata: Metadata, set_trailers: Callable[[Metadata], None]
    ) -> AsyncGenerator[bytes, None]:
        """Requests run side by side. Replies keep their order, for callers that send no ids.

        When the server stops, or a message can't be taken, the stream reads no more, sends what it owes,
        and ends with that error.
        """
        owed: deque[tuple[Answer, Abandon]] = deque()
        room = asyncio.Semaphore(_MAX_OWED_REPLIES - 1)
        changed = asyncio.Event()

        async def read() -> Exception | None:
            try:
                async for payload in payloads:
                    owed.append(self._start_streamed(payload, metadata))
                    del payload  # An idle stream would keep it.
                    changed.set()
                    await room.acquire()
            except Exception as error:
                return error
            return None

        reading = asyncio.create_task(read())
        reading.add_done_callback(lambda _: changed.set())
        stopping = asyncio.create_task(self._registry.stopping.wait())
        stopping.add_done_callback(lambda _: reading.cancel())
        try:
            while owed or not reading.done():
                if owed:
                    answer, trace_headers = await owed[0][0]
                    owed.popleft()
                    room.release()
                    set_trailers(trace_headers)
                    yield cast(bytes, answer)
                else:
                    changed.clear()
                    await changed.wait()
            if reading.cancelled():
                raise UnavailableError("the server is stopping")
            if error := reading.result():
                raise error
        finally:
            stopping.cancel()
            reading.cancel()
            for _, abandon in owed:
                abandon()

    def _start_streamed(self, payload: Payload, metadata: Metadata) -> tuple[Answer, Abandon]:
        answer, respond = awaitable_answer()
        try:
            return answer, _StreamedInference(self._form, payload, metadata, respond).submit(self._registry)
        except BatchlineError as error:
            respond(grpc.streamed_error("", str(error)), {})
            return answer, lambda: None
