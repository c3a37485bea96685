"""gRPC inference, unary and streaming."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from time import perf_counter

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import is_grpc_caller
from batchline.grpc.table import Abandon, Answer, Metadata, Payload, Pieces, Respond, awaitable_answer
from batchline.inference import Inference, for_caller
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline_protos.codecs import grpc
from batchline_protos.errors import BatchlineError, UnavailableError
from batchline_protos.messages import Reply, Request

# Reading stops while a stream has this many replies owed, so a fast sender is slowed and not refused.
_MAX_OWED_REPLIES = 128


class _GrpcInference(Inference[Pieces]):
    __slots__ = ("_contents", "_envelope", "_form", "_metadata", "respond")

    transport = "grpc"

    def __init__(
        self, registry: Registry, form: str, payload: Payload, metadata: Metadata, respond: Respond
    ) -> None:
        """Submits the request. Raises InvalidInputError only if the payload is no request at all."""
        envelope, self.request_id, self._contents = grpc.parse_request(payload)
        self._envelope, self._metadata, self.respond = envelope, metadata, respond
        self.from_amdinfer = envelope.is_typed and is_grpc_caller(metadata, envelope.message)
        if self.from_amdinfer:
            form = "typed"  # Its client crashes on a raw reply.
        elif form == "mirror":
            form = "typed" if envelope.is_typed else "raw"
        self._form = form
        self.start(registry, envelope.model_name, envelope.model_version, perf_counter())
        # A parsed message holds a second copy of the tensors.
        del self._envelope, self._contents

    def decode(self) -> Request:
        if self._envelope.is_typed and (self.from_amdinfer or self.model.declared.lenient):
            strings.read_grpc_strings(self._envelope.message, from_amdinfer=self.from_amdinfer)
        return grpc.decode_request(self._envelope, self.request_id, self._contents)

    def encode(self, reply: Reply) -> Pieces:
        model, adapt = self.model, strings.write_grpc_strings if self.from_amdinfer else None
        return grpc.encode_reply(model.name, model.version, self.request_id, reply, self._form, adapt)

    def caller_headers(self) -> Mapping[str, str]:
        return self._metadata


class InferMethods:
    def __init__(self, registry: Registry, options: ServerOptions) -> None:
        self._registry = registry
        self._form = options.grpc_outputs

    def unary(self, payload: Payload, metadata: Metadata, respond: Respond) -> Abandon:
        return _GrpcInference(self._registry, self._form, payload, metadata, respond).abandon

    async def stream(
        self, payloads: AsyncIterator[Payload], metadata: Metadata, set_trailers: Callable[[Metadata], None]
    ) -> AsyncGenerator[bytes, None]:
        """Requests run side by side. Replies keep their order, for callers that send no ids.

        When the server stops, or a message can't be taken, the stream reads no more, sends what it owes,
        and ends with that error.
        """
        owed: deque[tuple[Answer, _GrpcInference | None]] = deque()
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
                    inference = owed.popleft()[1]
                    room.release()
                    set_trailers(trace_headers)
                    yield _streamed(answer, inference.request_id if inference else "")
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
            for _, inference in owed:
                if inference:
                    inference.abandon()

    def _start_streamed(self, payload: Payload, metadata: Metadata) -> tuple[Answer, _GrpcInference | None]:
        answer, respond = awaitable_answer()
        try:
            return answer, _GrpcInference(self._registry, self._form, payload, metadata, respond)
        except BatchlineError as error:
            respond(for_caller(error), {})
            return answer, None


def _streamed(answer: Pieces | BatchlineError, request_id: str) -> bytes:
    """A failure is a message like any other, and leaves the stream open."""
    if isinstance(answer, BatchlineError):
        return grpc.streamed_error(request_id, str(answer) or answer.outcome)
    return grpc.streamed_reply(answer)
