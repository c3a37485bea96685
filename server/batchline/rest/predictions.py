"""`/predictions`: pictures or texts in, and a plain answer for each out."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from batchline.models.model import Model
from batchline.offload import in_thread
from batchline.rest.answers import infer
from batchline.rest.handler import Encoded, Parser, RestInference, RestService
from batchline.tasks.answers import encode_predictions
from batchline.tasks.front import task_of
from batchline.tasks.uploads import Upload, needs_decoding, read_upload
from batchline_protos import messages

_FILE = {"schema": {"type": "string", "format": "binary"}}
_BODY = {
    "requestBody": {
        "description": "A picture or a text: raw, uploaded, or in JSON under `image` (in base64) or `text`.",
        "required": True,
        "content": {
            "application/octet-stream": _FILE,
            "application/json": {"schema": {"type": "object"}, "example": {"text": "Hello", "top_k": 3}},
        },
    }
}


class _Prediction(RestInference):
    def parser(self, model: Model) -> Parser:
        content_type = self._framing.headers.get(b"content-type", b"")
        return partial(read_upload, content_type=content_type, query=self._framing.query)

    async def _parse_off_loop(self, parser: Parser) -> Any:
        if self._framing.coding or needs_decoding(self._body):
            return await super()._parse_off_loop(parser)
        # Slicing a picture or a multipart form costs less than sending it to a child.
        return await in_thread(None, partial(parser, self._body))

    def decode(self) -> messages.Request:
        self._model_task = task_of(self.model)
        upload: Upload = self._parsed()
        request = upload.request(self._model_task.takes)
        self._count = max(map(len, request.inputs.values()))
        return request

    def encode(self, reply: messages.Reply) -> Encoded:
        fields = self.model.name, self.model.version, self._model_task.gives, reply, self._count
        return self._written(partial(encode_predictions, *fields), reply)


def prediction_routes(service: RestService) -> APIRouter:
    routes = APIRouter(prefix="/predictions")

    @routes.post("/{name}", openapi_extra=_BODY)
    @routes.post("/{name}/{version}", include_in_schema=False)
    @routes.post("/{name}/versions/{version}", include_in_schema=False)
    @routes.put("/{name}", include_in_schema=False)  # `curl -T`
    async def predictions(name: str, request: Request) -> Response:
        return await infer(_Prediction, service, name, request)

    return routes
