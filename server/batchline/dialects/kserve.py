"""The routes of KServe's V1 protocol."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from batchline.dialects.kserve_codec import decode_predict, encode_predictions
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest import handler
from batchline.rest.answers import infer, readiness, version_in
from batchline_protos import messages


class _Prediction(handler.RestInference):
    def decode(self) -> messages.Request:
        body, self._body = self._body, None
        request, self._instances = decode_predict(self._whole(body), self.model.facts.signature)
        return request

    def encode(self, reply: messages.Reply) -> handler.Response:
        return self._compressed(handler.JSON, encode_predictions(reply, self._instances))


def kserve_routes(registry: Registry, options: ServerOptions) -> APIRouter:
    routes = APIRouter(tags=["KServe V1"])

    @routes.get("/")
    async def alive() -> Response:
        return JSONResponse({"status": "alive"})

    @routes.get("/v1/models")
    async def v1_model_list() -> Response:
        return JSONResponse({"models": sorted(registry.models)})

    @routes.post("/v1/models/{name}:predict")
    @routes.post("/v1/models/{name}/versions/{version}:predict", include_in_schema=False)
    async def predict(name: str, request: Request) -> Response:
        return await infer(_Prediction, registry, options, name, request)

    @routes.get("/v1/models/{name}")
    @routes.get("/v1/models/{name}/versions/{version}", include_in_schema=False)
    async def v1_model_ready(name: str, request: Request) -> Response:
        return readiness({"name": name, "ready": registry.is_ready(name, version_in(request))})

    return routes
