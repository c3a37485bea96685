"""What every REST inference does, in any protocol. The FastAPI routes and the direct path both use this.

A protocol names its parser and its writer, and this decides whether they run on the loop or in a child.
"""

from abc import abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, TypeAlias

from batchline.inference import Inference
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.offload import Offload
from batchline.options import ServerOptions
from batchline.rest import coding
from batchline.rest.coding import Response, Writer
from batchline.rest.errors import error_response
from batchline.rest.framing import Body, Framing
from batchline_protos.codecs import compression
from batchline_protos.codecs.effort import MAX_QUICK_BYTES, has_many_strings, is_long_as_text
from batchline_protos.errors import BatchlineError, TooLargeError
from batchline_protos.messages import Reply

Parser: TypeAlias = Callable[[Any], Any]
Encoded: TypeAlias = Response | Coroutine[None, None, Response]


@dataclass(frozen=True)
class RestService:
    """What all of a server's REST inferences share."""

    registry: Registry
    options: ServerOptions
    offload: Offload


class RestInference(Inference[Response]):
    __slots__ = ("_body", "_framing", "_parsing", "_send", "_service")

    transport = "http"
    takes_binary_tensors: ClassVar[bool] = False
    error_response = staticmethod(error_response)

    def __init__(
        self, service: RestService, framing: Framing, body: Body, send: Callable[[Response], None]
    ) -> None:
        self._service = service
        self._framing = framing
        self._body = body
        self._send = send
        self._parsing: list[Any] | None = None
        """Holds what came of parsing, if that was done before `start`."""
        self.request_id = ""
        self.from_amdinfer = framing.from_amdinfer

    def begin(self, name: str, version: str) -> None:
        framing, received = self._framing, perf_counter()
        if framing.is_small or framing.is_quick_to_read(self._body):
            self.start(self._service.registry, name, version, received)
        elif framing.fault:
            self._start_parsed(name, version, received, framing.fault[0](framing.fault[1]))
        else:
            self.after(self._parse_early(name, version), partial(self._start_parsed, name, version, received))

    def caller_headers(self) -> Mapping[bytes, bytes]:
        return self._framing.headers

    # Reading

    @abstractmethod
    def parser(self, model: Model) -> Parser:
        """What reads a whole body. It may be run in a child process, so it must pickle."""

    def _parsed(self) -> Any:
        """For `decode`. A fault of early parsing is raised only now, to be counted against the model."""
        if self._parsing is None:
            body, self._body = self._body, b""
            return self.parser(self.model)(body)
        if isinstance(parsed := self._parsing.pop(), BatchlineError):
            raise parsed
        return parsed

    def _start_parsed(self, name: str, version: str, received: float, parsed: object) -> None:
        self._body, self._parsing = b"", [parsed]
        self.start(self._service.registry, name, version, received)

    async def _parse_early(self, name: str, version: str) -> Any:
        """Parses again if a reload has changed the model's signature meanwhile."""
        find = partial(self._service.registry.find, name, version)
        while True:
            model = find()
            parsed = await self._parse_off_loop(self.parser(model))
            if find().facts.signature == model.facts.signature:
                return parsed

    async def _parse_off_loop(self, parser: Parser) -> Any:
        """In a child process, unless the body inflates to little."""
        body, limit = self._body, self._service.options.max_request_bytes
        read = partial(coding.read, parser, body, self._framing.coding)
        if len(body) <= MAX_QUICK_BYTES:
            if limit <= MAX_QUICK_BYTES:
                return read(limit)
            with suppress(TooLargeError):
                return read(MAX_QUICK_BYTES)
        return await self._service.offload.parse(partial(read, limit), len(body))

    # Answering

    def _written(self, writer: Writer, reply: Reply, binary: frozenset[str] = frozenset()) -> Encoded:
        """Compressed only if both the server and the caller want that."""
        accepted = self._framing.headers.get(b"accept-encoding", b"").decode("latin-1")
        wanted = compression.accepted_coding(accepted) if self._service.options.compress_replies else None
        as_text = [each for name, each in reply.outputs.items() if wanted or name not in binary]
        has_strings = self.model.facts.signature.has_bytes_output
        if is_long_as_text(as_text) or (has_strings and has_many_strings(reply.outputs.values())):
            return self._service.offload.run(partial(coding.write, writer, wanted))
        return coding.write(writer, wanted)

    def respond(self, answer: Response | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        if not isinstance(answer, tuple):
            answer = self.error_response(answer)
        if trace_headers:
            status, headers, body = answer
            added = [(name.encode(), value.encode()) for name, value in trace_headers.items()]
            answer = status, (*headers, *added), body
        self._send(answer)
