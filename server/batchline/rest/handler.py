"""REST inference. The FastAPI route and the direct path both hand their requests to this."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, TypeAlias, cast

import orjson

from batchline.dialects.amdinfer import strings
from batchline.inference import Inference, for_caller
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.offload import Offload
from batchline.options import ServerOptions
from batchline.rest import coding
from batchline.rest.coding import JSON, Response, Writer
from batchline.rest.framing import MAX_TEXT_ON_LOOP, Body, Framing
from batchline_protos.codecs import compression
from batchline_protos.codecs.rest_reply import encode_reply, encode_small_reply, text_bytes
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.errors import AbandonedError, BatchlineError, TooLargeError, UnavailableError
from batchline_protos.messages import Reply, Request

Parser: TypeAlias = Callable[[Any], Any]
Encoded: TypeAlias = Response | Coroutine[None, None, Response]

_STATUSES = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "cancelled": 499,
    "error": 500,
    "unsupported": 501,
    "unavailable": 503,
    "expired": 503,
}
_ERROR_HEADERS = {401: (*JSON, (b"www-authenticate", b"Bearer")), 503: (*JSON, (b"retry-after", b"1"))}


def error_response(error: BatchlineError) -> Response:
    status = _STATUSES[error.outcome]
    return status, _ERROR_HEADERS.get(status, JSON), orjson.dumps({"error": str(error)})


class RestService:
    """What all of a server's REST inferences share."""

    def __init__(self, registry: Registry, options: ServerOptions) -> None:
        self.registry = registry
        self.options = options
        self.offload = Offload()
        self._unparsed_bytes = 0

    async def parse(self, parser: Parser, body: Body, content_coding: str) -> Any:
        """In a child process, unless the body inflates to little."""
        limit, max_waiting = self.options.max_request_bytes, self.options.max_upload_bytes
        read = partial(coding.read, parser, bytes(body), content_coding)
        if len(body) <= MAX_TEXT_ON_LOOP:
            if limit <= MAX_TEXT_ON_LOOP:
                return read(limit)
            with suppress(TooLargeError):
                return read(MAX_TEXT_ON_LOOP)
        if self._unparsed_bytes and self._unparsed_bytes + len(body) > max_waiting:
            raise UnavailableError(f"over {max_waiting} bytes are waiting to be parsed (--max-upload-bytes)")
        self._unparsed_bytes += len(body)
        try:
            return await self.offload.run(partial(read, limit))
        finally:
            self._unparsed_bytes -= len(body)


class RestInference(Inference[Encoded]):
    """The Open Inference Protocol. A dialect has its own `parser`, `decode` and `encode`."""

    __slots__ = ("_binary_outputs", "_body", "_framing", "_parsing", "_send", "_service", "_task")

    transport = "http"

    def __init__(
        self, service: RestService, framing: Framing, body: Body, send: Callable[[Response], None]
    ) -> None:
        self._service = service
        self._framing = framing
        self._body = body
        self._send = send
        self._task: asyncio.Task[None] | None = None
        """That which waits for a large body to be parsed, or a large reply to be written."""
        self._parsing: list[Any] | None = None
        """Holds what came of parsing, if that was done before `start`."""
        self.request_id = ""
        self.from_amdinfer = framing.from_amdinfer

    def begin(self, name: str, version: str) -> None:
        if self._framing.is_light:
            self.start(self._service.registry, name, version, perf_counter())
        elif fault := self._framing.fault:
            self._body, self._parsing = b"", [fault[0](fault[1])]
            self.start(self._service.registry, name, version, perf_counter())
        else:
            self._job = None
            self._task = asyncio.create_task(self._parse_and_start(name, version, perf_counter()))

    def abandon(self) -> None:
        if task := self._task:
            # A task that is cancelled before its first step never runs, and so would never answer.
            task.get_loop().call_soon(task.cancel)
        super().abandon()

    def caller_headers(self) -> Mapping[bytes, bytes]:
        return self._framing.headers

    # Reading

    def parser(self, model: Model) -> Parser:
        """What reads a whole body. It may be run in a child process, so it must pickle."""
        json_length = self._framing.json_length
        if (self.from_amdinfer or model.declared.lenient) and json_length is None:
            return partial(strings.decode_json_request, model.facts.signature)
        return partial(decode_request, model.facts.signature, json_length)

    def decode(self) -> Request:
        model = self.model
        if self._parsing or self.from_amdinfer or model.declared.lenient:
            request, self._binary_outputs = cast("tuple[Request, frozenset[str]]", self._parsed())
        else:
            body, self._body = self._body, b""
            request, self._binary_outputs = decode_request(
                model.facts.signature, self._framing.json_length, body
            )
        if self._binary_outputs and not request.outputs and (front := model.front) and front.task:
            # The caller wants every output as binary data, and a picture's or a text's have other names.
            self._binary_outputs |= frozenset(front.pipeline().facts.signature.outputs_by_name)
        return request

    def _parsed(self) -> Any:
        if self._parsing is None:
            body, self._body = self._body, b""
            return self.parser(self.model)(body)
        if isinstance(parsed := self._parsing.pop(), BatchlineError):
            raise parsed
        return parsed

    async def _parse_and_start(self, name: str, version: str, received: float) -> None:
        """A fault waits for `decode`, where it is counted against the model."""
        body, self._body = self._body, b""
        try:
            self._parsing = [await self._parse_early(name, version, body)]
        except asyncio.CancelledError:
            self._parsing = [AbandonedError("the caller stopped waiting")]
        except Exception as error:
            self._parsing = [for_caller(error)]
        self._task = None
        self.start(self._service.registry, name, version, received)

    async def _parse_early(self, name: str, version: str, body: Body) -> Any:
        parser = self.parser(self._service.registry.find(name, version))
        return await self._service.parse(parser, body, self._framing.coding)

    # Answering

    def encode(self, reply: Reply) -> Encoded:
        model, binary = self.model, self._binary_outputs
        is_usual = not (binary or self.from_amdinfer or self._service.options.compress_replies)
        if is_usual and (text := encode_small_reply(model.name, model.version, self.request_id, reply)):
            return 200, JSON, text
        encode = strings.encode_json_reply if self.from_amdinfer else encode_reply
        writer = partial(encode, model.name, model.version, self.request_id, reply, binary)
        return self._written(writer, reply, binary)

    def _written(self, writer: Writer, reply: Reply, binary: frozenset[str] = frozenset()) -> Encoded:
        """Compressed only if both the server and the caller want that."""
        accepted = self._framing.headers.get(b"accept-encoding", b"").decode("latin-1")
        wanted = compression.accepted_coding(accepted) if self._service.options.compress_replies else None
        outputs = {name: each for name, each in reply.outputs.items() if wanted or name not in binary}
        if text_bytes(outputs) > MAX_TEXT_ON_LOOP:
            return self._service.offload.run(partial(coding.write, writer, wanted, whole=True))
        return coding.write(writer, wanted)

    def respond(self, answer: Encoded | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        if not isinstance(answer, tuple):
            if not isinstance(answer, BatchlineError):
                self._task = asyncio.create_task(self._respond_later(answer, trace_headers))
                return
            answer = self.error_response(answer)
        if trace_headers:
            status, headers, body = answer
            added = [(name.encode(), value.encode()) for name, value in trace_headers.items()]
            answer = status, (*headers, *added), body
        self._send(answer)

    error_response = staticmethod(error_response)

    async def _respond_later(
        self, writing: Coroutine[None, None, Response], headers: Mapping[str, str]
    ) -> None:
        answer: Response | BatchlineError
        try:
            answer = await writing
        except asyncio.CancelledError:
            answer = AbandonedError("the caller stopped waiting")
        except Exception as error:
            answer = for_caller(error)
        self._task = None
        self.respond(answer, headers)
