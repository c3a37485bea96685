"""OpenAI's `/v1/embeddings`."""

from base64 import b64encode
from collections.abc import Mapping
from time import perf_counter
from typing import Any, Literal

import fastapi
import msgspec
import numpy as np
import orjson
from fastapi import APIRouter
from msgspec import Struct

from batchline.inference import for_caller
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest import handler
from batchline.rest.answers import infer
from batchline.tasks.by_length import TOKEN_COUNT
from batchline.tasks.front import task_of
from batchline_protos.errors import (
    BatchlineError,
    InvalidInputError,
    ModelError,
    NotFoundError,
    UnavailableError,
    shown,
)
from batchline_protos.messages import NOTHING, Parameter, Reply, Request
from batchline_workers.tasks.pooling import EMBEDDING

PATH = "/v1/embeddings"

_PARAMETERS = ("truncate", "prompt_name", "priority", "timeout")
_DOCUMENTED_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object"}, "example": {"input": "Hello"}}},
    }
}


class _Body(Struct):
    input: str | list[Any]
    model: str = ""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    truncate: bool | None = None
    prompt_name: str | None = None
    priority: Parameter | None = None
    timeout: Parameter | None = None


_decode = msgspec.json.Decoder(_Body).decode


class Embeddings(handler.RestInference):
    __slots__ = ("_asked", "_name")

    def start(self, registry: Registry, name: str, version: str) -> None:
        """The body names the model, and the path doesn't."""
        received = perf_counter()
        body, self._body, self._job = self._body, None, None
        try:
            self._asked = _parsed(self._whole(body))
            self._name = _served_name(registry, self._asked.model)
        except Exception as error:
            refusal = for_caller(error)
            registry.unrouted.failed(refusal, received)
            self.respond(refusal, NOTHING)
        else:
            super().start(registry, self._name, "")

    def decode(self) -> Request:
        asked, task = self._asked, task_of(self.model)
        if not (task.writer and task.gives == "embedding"):
            raise InvalidInputError(f"model {self._name!r} gives {task.gives}, not embeddings")
        self._require_width(task.writer.outputs[0].wire_shape[1])
        texts, asked.input = [asked.input] if isinstance(asked.input, str) else asked.input, ""
        if texts and not isinstance(texts[0], int):  # A long token array is told what it is, below.
            task.require_count(len(texts))
        try:
            tensor = np.array([text.encode() for text in texts], object)
        except AttributeError:
            raise InvalidInputError(
                "input: expected a string or a list of strings. Token arrays are not supported, as they come "
                "from another tokenizer; in LangChain, set check_embedding_ctx_length=False"
            ) from None
        given = {name: value for name in _PARAMETERS if (value := getattr(asked, name)) is not None}
        return Request({"text": tensor}, parameters=given)

    def encode(self, reply: Reply) -> handler.Response:
        asked, vectors, tokens = self._asked, reply[EMBEDDING], reply.parameters[TOKEN_COUNT]
        self._require_width(vectors.shape[1])
        if not np.isfinite(vectors).all():
            raise ModelError(f"model {self._name!r} gave an embedding that is not finite")
        rows = np.ascontiguousarray(vectors, "<f4")
        encoded = [b64encode(row).decode() for row in rows] if asked.encoding_format == "base64" else rows
        document = {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": each}
                for index, each in enumerate(encoded)
            ],
            "model": asked.model or self._name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            "device": reply.device,
        }
        return self._compressed(handler.JSON, orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))

    def respond(self, answer: handler.Response | BatchlineError, trace_headers: Mapping[str, str]) -> None:
        super().respond(answer if isinstance(answer, tuple) else _error_response(answer), trace_headers)

    def _require_width(self, width: int) -> None:
        """-1 where it is not known until the model has run. Few models are trained to be cut shorter."""
        if width != -1 and (wanted := self._asked.dimensions) not in (None, width):
            raise InvalidInputError(f"dimensions: only the model's own {width} is supported, got {wanted}")


def embedding_routes(registry: Registry, options: ServerOptions) -> APIRouter:
    routes = APIRouter(tags=["OpenAI"])

    @routes.post(PATH, openapi_extra=_DOCUMENTED_BODY)
    async def embeddings(request: fastapi.Request) -> fastapi.Response:
        return await infer(Embeddings, registry, options, "", request)

    return routes


def _parsed(body: bytes) -> _Body:
    try:
        return _decode(body)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"expected a JSON object with 'input' and 'model': {error}") from None


def _served_name(registry: Registry, asked: str) -> str:
    """A request may leave the name out where there is no choice."""
    if asked in registry.entries:
        return asked
    for name, model in registry.models.items():
        if asked in model.options.aliases:
            return name
    names = [name for name, model in registry.models.items() if _embeds(model)]
    if not asked and len(names) == 1:
        return names[0]
    if not registry.started:
        raise UnavailableError("the models are still loading")
    raise NotFoundError(f"there is no model {shown(asked)}; the embedding models are {shown(names)}")


def _embeds(model: Model) -> bool:
    task = model.front and model.front.task
    return bool(task and task.gives == "embedding")


def _error_response(error: BatchlineError) -> handler.Response:
    status, headers, _ = handler.error_response(error)
    fields = {
        "message": str(error),
        "type": "invalid_request_error" if status < 500 else "server_error",
        "param": None,
        "code": "model_not_found" if status == 404 else error.outcome,
    }
    return status, headers, orjson.dumps({"error": fields})
