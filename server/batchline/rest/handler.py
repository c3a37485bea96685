"""REST inference. The FastAPI route and the direct path both hand their requests to this."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import orjson

from batchline.dialects.amdinfer import strings
from batchline.dialects.amdinfer.callers import HTTP_AGENT
from batchline.inference import Inference
from batchline.options import ServerOptions
from batchline_protos.codecs import compression
from batchline_protos.codecs.rest_reply import encode_reply
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.errors import BatchlineError, InvalidInputError, TooLargeError, shown
from batchline_protos.messages import Reply, Request

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]
Response: TypeAlias = tuple[int, Headers, bytes]
"""The status, every header but Content-Length, and the body."""

# With a charset added, kserve's client drops an error's message.
JSON: Headers = ((b"content-type", b"application/json"),)
_JSON_LENGTH = b"inference-header-content-length"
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


class RestInference(Inference[Response]):
    __slots__ = ("_binary_outputs", "_body", "_headers", "_options", "_send")

    transport = "http"

    def __init__(
        self,
        options: ServerOptions,
        headers: Mapping[bytes, bytes],
        body: bytes | None,
        send: Callable[[Response], None],
    ) -> None:
        """Header names are in lower case. `body` is None if it was too large to read."""
        self._options = options
        self._headers = headers
        self._body = body
        self._send = send
        self.request_id = ""
        self.from_amdinfer = headers.get(b"user-agent") == HTTP_AGENT

    async def prepare(self, query: bytes) -> None:
        """For work that must leave the loop before `start`. The direct path does not call it."""

    def decode(self) -> Request:
        body, self._body, headers = self._body, None, self._headers
        if body is None or b"content-encoding" in headers:
            body = self._whole(body)
        json_length = _json_length(headers[_JSON_LENGTH]) if _JSON_LENGTH in headers else None
        if (self.from_amdinfer or self.model.declared.lenient) and json_length is None:
            body = strings.read_json_strings(body)
        request, self._binary_outputs = decode_request(body, json_length, self.model.facts.signature)
        if self._binary_outputs and not request.outputs and (front := self.model.front) and front.task:
            # The caller wants every output as binary data, and a picture's or a text's have other names.
            self._binary_outputs |= frozenset(front.pipeline().facts.signature.outputs_by_name)
        return request

    def encode(self, reply: Reply) -> Response:
        model = self.model
        body, json_length = encode_reply(
            model.name, model.version, self.request_id, reply, self._binary_outputs
        )
        headers = JSON
        if json_length is not None:
            headers = ((b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % json_length))
        elif self.from_amdinfer:
            body = strings.write_json_strings(body)
        return self._compressed(headers, body) if self._options.compress_replies else (200, headers, body)

    def respond(self, answer: Response | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        response = answer if isinstance(answer, tuple) else error_response(answer)
        if trace_headers:
            status, headers, body = response
            added = [(name.encode(), value.encode()) for name, value in trace_headers.items()]
            response = status, (*headers, *added), body
        self._send(response)

    def caller_headers(self) -> Mapping[str, str]:
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in self._headers.items()}

    def _whole(self, body: bytes | None) -> bytes:
        """Inflated, and within the limit."""
        limit = self._options.max_request_bytes
        if body is None:
            raise TooLargeError(f"the body is over the limit of {limit} bytes (--max-request-bytes)")
        return compression.inflate(body, self._headers.get(b"content-encoding", b"").decode("latin-1"), limit)

    def _compressed(self, headers: Headers, body: bytes) -> Response:
        """Only if both the server and the caller want that."""
        accepted = self._headers.get(b"accept-encoding", b"").decode("latin-1")
        if self._options.compress_replies and (coding := compression.accepted_coding(accepted)):
            return 200, (*headers, (b"content-encoding", coding.encode())), compression.deflate(body, coding)
        return 200, headers, body


def _json_length(header: bytes) -> int:
    if not (header.strip().isdigit() and len(header) < 20):
        came = shown(header.decode("latin-1"))
        raise InvalidInputError(
            f"expected Inference-Header-Content-Length to be a number of bytes, got {came}"
        )
    return int(header)
