"""gRPC inference, unary and streaming."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from functools import partial
from time import perf_counter

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import is_grpc_caller
from batchline.grpc.reading import ReadRequest, read_request
from batchline.grpc.table import Abandon, Answer, Metadata, Payload, Pieces, Respond, awaitable_answer
from batchline.inference import Inference, for_caller
from batchline.models.registry import Registry
from batchline.offload import Offload
from batchline.options import ServerOptions
from batchline_protos.codecs import grpc
from batchline_protos.codecs.effort import MAX_QUICK_BYTES, has_many_strings, has_many_values
from batchline_protos.errors import BatchlineError, UnavailableError
from batchline_protos.messages import Reply, Request

# Reading stops while a stream has this many replies owed, so a fast sender is slowed and not refused.
_MAX_OWED_REPLIES = 128


class _GrpcInference(Inference[Pieces]):
    __slots__ = ("_contents", "_early", "_envelope", "_is_typed", "_metadata", "_methods", "respond")

    transport = "grpc"
    _early: Request | BatchlineError | None
    """What came of decoding, if that was done before `start`."""

    def __init__(
        self, methods: "InferMethods", payload: Payload, metadata: Metadata, respond: Respond
    ) -> None:
        """Submits the request. May raise InvalidInputError, but only if the payload is no request at all."""
        self._methods, self._metadata, self.respond = methods, metadata, respond
        if len(payload) > MAX_QUICK_BYTES and grpc.is_slow_to_read(payload):
            self.request_id = ""
            work = partial(read_request, payload, metadata, _lenient_models(methods.registry))
            self.after(methods.offload.parse(work, len(payload)), partial(self._start_read, perf_counter()))
            return
        envelope, self.request_id, self._contents = grpc.parse_request(payload)
        self._envelope, self._is_typed, self._early = envelope, envelope.is_typed, None
        self.from_amdinfer = envelope.is_typed and is_grpc_caller(metadata, envelope.message)
        self.start(methods.registry, envelope.model_name, envelope.model_version, perf_counter())
        # A parsed message holds a second copy of the tensors.
        del self._envelope, self._contents

    def _start_read(self, received: float, read: ReadRequest | BatchlineError) -> None:
        if isinstance(read, BatchlineError):
            self.refuse_unrouted(self._methods.registry, read, received)
            return
        self.request_id, self._is_typed, self._early = read.request_id, read.is_typed, read.decoded
        self.from_amdinfer = read.from_amdinfer
        self.start(self._methods.registry, read.model_name, read.model_version, received)
        self._early = None

    def decode(self) -> Request:
        if self._early is not None:
            if isinstance(self._early, BatchlineError):
                raise self._early
            return self._early
        if self._is_typed and (self.from_amdinfer or self.model.declared.lenient):
            strings.read_grpc_strings(self._envelope.message, from_amdinfer=self.from_amdinfer)
        return grpc.decode_request(self._envelope, self.request_id, self._contents)

    def encode(self, reply: Reply) -> Pieces | Coroutine[None, None, Pieces]:
        model, form, adapt = self.model, self._methods.form, None
        if self.from_amdinfer:
            form, adapt = "typed", strings.write_grpc_strings  # Its client crashes on a raw reply.
        elif form == "mirror":
            form = "typed" if self._is_typed else "raw"
        if form == "raw" and not model.facts.signature.has_bytes_output:
            return grpc.encode_reply(model.name, model.version, self.request_id, reply, form)
        write = partial(grpc.encode_reply, model.name, model.version, self.request_id, reply, form, adapt)
        is_slow = has_many_strings if form == "raw" else has_many_values
        return self._methods.offload.run(write) if is_slow(reply.outputs.values()) else write()

    def caller_headers(self) -> Mapping[str, str]:
        return self._metadata


def _lenient_models(registry: Registry) -> set[tuple[str, str]]:
    versions = {(model.name, model.version) for model in registry.served() if model.declared.lenient}
    return versions | {(name, "") for name, model in registry.models.items() if model.declared.lenient}


class InferMethods:
    def __init__(self, registry: Registry, options: ServerOptions, offload: Offload) -> None:
        self.registry = registry
        self.form = options.grpc_outputs
        self.offload = offload

    def unary(self, payload: Payload, metadata: Metadata, respond: Respond) -> Abandon:
        return _GrpcInference(self, payload, metadata, respond).abandon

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
        stopping = asyncio.create_task(self.registry.stopping.wait())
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
            return answer, _GrpcInference(self, payload, metadata, respond)
        except BatchlineError as error:
            respond(for_caller(error), {})
            return answer, None


def _streamed(answer: Pieces | BatchlineError, request_id: str) -> bytes:
    """A failure is a message like any other, and leaves the stream open."""
    if isinstance(answer, BatchlineError):
        return grpc.streamed_error(request_id, str(answer) or answer.outcome)
    return grpc.streamed_reply(answer)
