"""Every HTTP route, on FastAPI. All are coroutines, because the event loop owns what they read."""

import msgspec
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from batchline.dialects.amdinfer.rest import amdinfer_routes
from batchline.dialects.amdinfer.service import AmdinferService
from batchline.dialects.kserve import kserve_routes
from batchline.dialects.openai import embedding_routes
from batchline.dialects.triton_metrics import TritonCollector
from batchline.dialects.unsupported import unsupported_routes
from batchline.models import descriptions
from batchline.models.control import Control
from batchline.models.registry import Registry
from batchline.rest.answers import infer, readiness, to_starlette, version_in
from batchline.rest.errors import error_response
from batchline.rest.handler import RestService
from batchline.rest.predictions import prediction_routes
from batchline.rest.profiles import profile_routes
from batchline.rest.repository import repository_routes
from batchline.rest.tensors import TensorInference
from batchline.telemetry.exposition import Exposition
from batchline.telemetry.metrics import metrics_registry
from batchline.ui.routes import ui_routes
from batchline_protos.errors import BatchlineError, NotFoundError

_INFER_BODY = {
    "requestBody": {
        "description": "An Open Inference Protocol request. The `sample` route gives one to start from.",
        "required": True,
        "content": {"application/json": {"schema": {"type": "object", "required": ["inputs"]}}},
    }
}


def build_metrics_app(registry: Registry, openapi_url: str | None = None) -> FastAPI:
    """Has the probes too."""
    app = FastAPI(
        title="Batchline",
        version=descriptions.VERSION,
        openapi_url=openapi_url,
        docs_url=None,
        redoc_url=None,
        exception_handlers={BatchlineError: _on_error, HTTPException: _on_http_error},
        # Spans come from the inference handler, so that both ways in give the same ones.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    metrics = metrics_registry(registry)
    metrics.register(TritonCollector(registry))
    exposition = Exposition(metrics)

    @app.get("/v2/health/live")
    async def server_live() -> Response:
        return JSONResponse({"live": True})

    @app.get("/v2/health/ready")
    async def server_ready() -> Response:
        return readiness({"ready": registry.ready})

    @app.get("/metrics")
    async def prometheus_metrics(request: Request) -> Response:
        body, content_type = exposition.scrape(request.headers.get("accept", ""))
        return Response(body, headers={"content-type": content_type})

    return app


def build_app(control: Control, amdinfer: AmdinferService, service: RestService) -> FastAPI:
    registry = control.registry
    server = descriptions.server_metadata(control.allowed)
    app = build_metrics_app(registry, "/openapi.json")
    app.include_router(ui_routes(registry))
    app.include_router(repository_routes(control, amdinfer))
    app.include_router(prediction_routes(service))
    app.include_router(embedding_routes(service))

    @app.get("/v2")
    async def server_metadata() -> Response:
        return JSONResponse(server)

    @app.get("/v2/models/stats")
    async def all_statistics() -> Response:
        return JSONResponse(descriptions.model_statistics(registry))

    model_routes = _model_routes(service)
    model_routes.include_router(profile_routes(registry))
    app.include_router(model_routes, prefix="/v2/models/{name}")
    app.include_router(model_routes, prefix="/v2/models/{name}/versions/{version}", include_in_schema=False)
    # These come last, so that a model which happens to be named "generate" keeps its routes.
    for dialect in (amdinfer_routes(amdinfer), unsupported_routes(), kserve_routes(service)):
        app.include_router(dialect)
    return app


def _model_routes(service: RestService) -> APIRouter:
    registry = service.registry
    routes = APIRouter()

    @routes.get("")
    async def model_metadata(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_metadata(registry, name, version_in(request)))

    @routes.get("/ready")
    async def model_ready(name: str, request: Request) -> Response:
        return readiness({"name": name, "ready": registry.is_ready(name, version_in(request))})

    @routes.get("/config")
    async def model_config(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_config(registry.find(name, version_in(request))))

    @routes.get("/stats")
    async def model_statistics(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_statistics(registry, name, version_in(request)))

    @routes.get("/placement")
    async def model_placement(name: str, request: Request) -> Response:
        placement = registry.find(name, version_in(request)).placement
        return Response(msgspec.json.encode(placement), media_type="application/json")

    @routes.get("/sample")
    async def sample_request(name: str, request: Request) -> Response:
        body = descriptions.sample_request(registry.find(name, version_in(request)))
        if body is None:
            raise NotFoundError(f"model {name!r} has no sample request in JSON")
        return Response(body, media_type="application/json")

    @routes.post("/infer", openapi_extra=_INFER_BODY)
    async def model_infer(name: str, request: Request) -> Response:
        return await infer(TensorInference, service, name, request)

    return routes


async def _on_error(request: Request, error: BatchlineError) -> Response:
    return to_starlette(error_response(error))


async def _on_http_error(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']}"
    return JSONResponse({"error": message}, error.status_code, error.headers)
