"""gRPC inference, unary and streaming."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Any, cast

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import is_grpc_caller
from batchline.grpc.table import Abandon, Answer, Metadata, Payload, Respond, awaitable_answer
from batchline.inference import Inference
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline_protos.codecs import grpc
from batchline_protos.errors import BatchlineError, UnavailableError
from batchline_protos.messages import Reply, Request
from batchline_protos.schemas import message_class

_StreamResponse = message_class("inference.ModelStreamInferResponse")
# Reading stops while a stream has this many replies owed, so a fast sender is slowed and not refused.
_MAX_OWED_REPLIES = 128


class _GrpcInference(Inference[bytes]):
    transport = "grpc"

    def __init__(self, options: ServerOptions, message: Any, metadata: Metadata, respond: Respond) -> None:
        self._message = message
        self._metadata = metadata
        self._respond = respond
        self.request_id = message.id
        self.from_amdinfer = is_grpc_caller(metadata, message)
        # amdinfer's client crashes on a raw reply.
        self._form = "typed" if self.from_amdinfer else options.grpc_outputs
        if self._form == "mirror":
            self._form = "raw" if message.raw_input_contents or not message.inputs else "typed"

    def decode(self) -> Request:
        message, self._message = self._message, None
        if self.from_amdinfer or self.model.declared.lenient:
            strings.read_grpc_strings(message, from_amdinfer=self.from_amdinfer)
        return grpc.decode_request(message)

    def encode(self, reply: Reply) -> bytes:
        response = grpc.InferResponse()
        self._fill(response, reply)
        return bytes(response.SerializeToString())

    def respond(self, answer: bytes | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        self._respond(answer, trace_headers)

    def caller_headers(self) -> Mapping[str, str]:
        return self._metadata

    def _fill(self, response: Any, reply: Reply) -> None:
        response.model_name, response.model_version = self.model.name, self.model.version
        response.id = self.request_id
        grpc.encode_reply(response, reply, raw=self._form != "typed", typed=self._form != "raw")
        if self.from_amdinfer:
            strings.write_grpc_strings(response)


class _StreamedInference(_GrpcInference):
    """A failure is a message like any other, and leaves the stream open."""

    def encode(self, reply: Reply) -> bytes:
        wrapper = _stream_response(self.request_id)
        self._fill(wrapper.infer_response, reply)
        return bytes(wrapper.SerializeToString())

    def respond(self, answer: bytes | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        if isinstance(answer, BatchlineError):
            answer = _stream_response(self.request_id, str(answer) or answer.outcome).SerializeToString()
        self._respond(answer, trace_headers)


def _stream_response(request_id: str, error_message: str = "") -> Any:
    wrapper = _StreamResponse(error_message=error_message)
    wrapper.infer_response.id = request_id
    wrapper.infer_response.parameters["triton_final_response"].bool_param = True
    return wrapper


class InferMethods:
    def __init__(self, registry: Registry, options: ServerOptions) -> None:
        self._registry = registry
        self._options = options

    def unary(self, payload: Payload, metadata: Metadata, respond: Respond) -> Abandon:
        return self._start(_GrpcInference, payload, metadata, respond)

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
            return answer, self._start(_StreamedInference, payload, metadata, respond)
        except BatchlineError as error:
            respond(_stream_response("", str(error)).SerializeToString(), {})
            return answer, lambda: None

    def _start(
        self, kind: type[_GrpcInference], payload: Payload, metadata: Metadata, respond: Respond
    ) -> Abandon:
        message = grpc.parse(grpc.InferRequest, payload)
        inference = kind(self._options, message, metadata, respond)
        inference.start(self._registry, message.model_name, message.model_version)
        return inference.abandon
