"""`/predictions`: pictures or texts in, and a plain answer for each out."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import Response

from batchline.inference import for_caller
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest import handler
from batchline.rest.answers import infer
from batchline.tasks.answers import encode_predictions
from batchline.tasks.front import task_of
from batchline.tasks.uploads import Upload, read_upload
from batchline_protos import messages
from batchline_protos.errors import BatchlineError

_MAX_BYTES_READ_ON_LOOP = 1 << 17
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


class _Prediction(handler.RestInference):
    _upload: Upload | BatchlineError

    async def prepare(self, query: bytes) -> None:
        is_small = (
            len(self._body or b"") <= _MAX_BYTES_READ_ON_LOOP and b"content-encoding" not in self._headers
        )
        self._upload = self._read(query) if is_small else await asyncio.to_thread(self._read, query)

    def _read(self, query: bytes) -> Upload | BatchlineError:
        """A fault waits for `decode`, where it is counted against the model."""
        body, self._body = self._body, None
        try:
            return read_upload(self._whole(body), self._headers.get(b"content-type", b""), query)
        except Exception as error:
            return for_caller(error)

    def decode(self) -> messages.Request:
        self._task = task_of(self.model)
        if isinstance(self._upload, BatchlineError):
            raise self._upload
        request = self._upload.request(self._task.takes)
        self._count = max(map(len, request.inputs.values()))
        return request

    def encode(self, reply: messages.Reply) -> handler.Response:
        body = encode_predictions(self.model.name, self.model.version, self._task, reply, self._count)
        return self._compressed(handler.JSON, body)


def prediction_routes(registry: Registry, options: ServerOptions) -> APIRouter:
    routes = APIRouter(prefix="/predictions")

    @routes.post("/{name}", openapi_extra=_BODY)
    @routes.post("/{name}/{version}", include_in_schema=False)
    @routes.post("/{name}/versions/{version}", include_in_schema=False)
    @routes.put("/{name}", include_in_schema=False)  # `curl -T`
    async def predictions(name: str, request: Request) -> Response:
        return await infer(_Prediction, registry, options, name, request)

    return routes
