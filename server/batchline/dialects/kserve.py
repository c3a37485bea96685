"""The routes of KServe's V1 protocol."""

from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from batchline.dialects.kserve_codec import check_rows, decode_predict, encode_predictions
from batchline.models.model import Model
from batchline.rest.answers import infer, readiness, version_in
from batchline.rest.handler import Encoded, Parser, RestInference, RestService
from batchline_protos import messages


class _Prediction(RestInference):
    def parser(self, model: Model) -> Parser:
        return partial(decode_predict, model.facts.signature)

    def decode(self) -> messages.Request:
        parsed: tuple[messages.Request, int | None] = self._parsed()
        request, self._instances = parsed
        return request

    def encode(self, reply: messages.Reply) -> Encoded:
        if self._instances is not None:
            check_rows(reply.outputs, self._instances)
        return self._written(partial(encode_predictions, reply, self._instances), reply)


def kserve_routes(service: RestService) -> APIRouter:
    registry = service.registry
    routes = APIRouter(tags=["KServe V1"])

    @routes.get("/")
    async def alive() -> Response:
        return JSONResponse({"status": "alive"})

    @routes.get("/v1/models")
    async def v1_model_list() -> Response:
        names = sorted(registry.models)
        # OpenAI's clients call the same route, and read `data`.
        data = [{"id": name, "object": "model", "created": 0, "owned_by": "batchline"} for name in names]
        return JSONResponse({"models": names, "object": "list", "data": data})

    @routes.post("/v1/models/{name}:predict")
    @routes.post("/v1/models/{name}/versions/{version}:predict", include_in_schema=False)
    async def predict(name: str, request: Request) -> Response:
        return await infer(_Prediction, service, name, request)

    @routes.get("/v1/models/{name}")
    @routes.get("/v1/models/{name}/versions/{version}", include_in_schema=False)
    async def v1_model_ready(name: str, request: Request) -> Response:
        return readiness({"name": name, "ready": registry.is_ready(name, version_in(request))})

    return routes
