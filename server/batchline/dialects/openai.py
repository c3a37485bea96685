"""OpenAI's `/v1/embeddings`."""

from functools import partial
from typing import Any

import fastapi
import numpy as np
import orjson
from fastapi import APIRouter

from batchline.dialects.openai_codec import Asked, decode_asked, encode_embeddings
from batchline.inference import for_caller
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.rest.answers import infer
from batchline.rest.coding import Response
from batchline.rest.errors import error_response
from batchline.rest.handler import Encoded, Parser, RestInference, RestService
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
from batchline_protos.messages import Reply, Request
from batchline_workers.tasks.pooling import EMBEDDING

PATH = "/v1/embeddings"

_PARAMETERS = ("truncate", "prompt_name", "priority", "timeout")
_DOCUMENTED_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object"}, "example": {"input": "Hello"}}},
    }
}


class Embeddings(RestInference):
    __slots__ = ("_asked", "_name")

    def start(self, registry: Registry, name: str, version: str, received: float) -> None:
        """The body names the model, and the path doesn't."""
        try:
            self._asked: Asked = self._parsed() if self._parsing else decode_asked(bytes(self._body))
            self._body = b""
            self._name = _served_name(registry, self._asked.model)
        except Exception as error:
            self.refuse_unrouted(registry, for_caller(error), received)
        else:
            super().start(registry, self._name, "", received)

    def parser(self, model: Model) -> Parser:
        return decode_asked

    async def _parse_early(self, name: str, version: str) -> Any:
        return await self._parse_off_loop(decode_asked)

    def decode(self) -> Request:
        asked, task = self._asked, task_of(self.model)
        if not (task.writer and task.gives == "embedding"):
            raise InvalidInputError(f"model {self._name!r} gives {task.gives}, not embeddings")
        self._require_width(task.writer.outputs[0].wire_shape[1])
        texts, asked.input = [asked.input] if isinstance(asked.input, str) else asked.input, ""
        if texts:
            task.require_count(len(texts))
        given = {name: value for name in _PARAMETERS if (value := getattr(asked, name)) is not None}
        return Request({"text": np.array([text.encode() for text in texts], object)}, parameters=given)

    def encode(self, reply: Reply) -> Encoded:
        asked, vectors, tokens = self._asked, reply[EMBEDDING], reply.parameters[TOKEN_COUNT]
        self._require_width(vectors.shape[1])
        if not np.isfinite(vectors).all():
            raise ModelError(f"model {self._name!r} gave an embedding that is not finite")
        fields = vectors, asked.encoding_format, asked.model or self._name, tokens, reply.device
        return self._written(partial(encode_embeddings, *fields), reply)

    @staticmethod
    def error_response(error: BatchlineError) -> Response:
        status, headers, _ = error_response(error)
        fields = {
            "message": str(error),
            "type": "invalid_request_error" if status < 500 else "server_error",
            "param": None,
            "code": "model_not_found" if status == 404 else error.outcome,
        }
        return status, headers, orjson.dumps({"error": fields})

    def _require_width(self, width: int) -> None:
        """-1 where it is not known until the model has run. Few models are trained to be cut shorter."""
        if width != -1 and (wanted := self._asked.dimensions) not in (None, width):
            raise InvalidInputError(f"dimensions: only the model's own {width} is supported, got {wanted}")


def embedding_routes(service: RestService) -> APIRouter:
    routes = APIRouter(tags=["OpenAI"])

    @routes.post(PATH, openapi_extra=_DOCUMENTED_BODY)
    async def embeddings(request: fastapi.Request) -> fastapi.Response:
        return await infer(Embeddings, service, "", request)

    return routes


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
