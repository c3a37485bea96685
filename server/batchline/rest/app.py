"""Every HTTP route, on FastAPI. All are coroutines, because the event loop owns what they read."""

import asyncio
from typing import Any

import msgspec
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException

from batchline.models import descriptions
from batchline.models.control import Control
from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest import handler
from batchline.rest.bodies import read_body
from batchline.rest.profiles import profile_routes
from batchline.rest.repository import repository_routes
from batchline.telemetry.metrics import metrics_registry
from batchline_protos.errors import BatchlineError, NotFoundError

_INFER_BODY = {
    "requestBody": {
        "description": "An Open Inference Protocol request. The `sample` route gives one to start from.",
        "required": True,
        "content": {"application/json": {"schema": {"type": "object", "required": ["inputs"]}}},
    }
}


def build_metrics_app(registry: Registry, openapi_url: str | None = None) -> FastAPI:
    app = FastAPI(
        title="Batchline",
        version=descriptions.VERSION,
        openapi_url=openapi_url,
        redoc_url=None,
        exception_handlers={BatchlineError: _on_error, HTTPException: _on_http_error},
        # Spans come from the inference handler, so that both ways in give the same ones.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    metrics = metrics_registry(registry)

    @app.get("/metrics")
    async def prometheus_metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics), headers={"content-type": content_type})

    return app


def build_app(control: Control, options: ServerOptions) -> FastAPI:
    registry = control.registry
    server = descriptions.server_metadata(control.allowed)
    app = build_metrics_app(registry, "/openapi.json")
    app.include_router(repository_routes(control))

    @app.get("/v2")
    async def server_metadata() -> Response:
        return JSONResponse(server)

    @app.get("/v2/health/live")
    async def server_live() -> Response:
        return JSONResponse({"live": True})

    @app.get("/v2/health/ready")
    async def server_ready() -> Response:
        return _readiness({"ready": registry.ready})

    @app.get("/v2/models/stats")
    async def all_statistics() -> Response:
        return JSONResponse(descriptions.model_statistics(registry))

    model_routes = _model_routes(registry, options)
    model_routes.include_router(profile_routes(registry))
    app.include_router(model_routes, prefix="/v2/models/{name}")
    app.include_router(model_routes, prefix="/v2/models/{name}/versions/{version}", include_in_schema=False)
    return app


def _model_routes(registry: Registry, options: ServerOptions) -> APIRouter:
    routes = APIRouter()

    @routes.get("")
    async def model_metadata(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_metadata(registry, name, _version(request)))

    @routes.get("/ready")
    async def model_ready(name: str, request: Request) -> Response:
        return _readiness({"name": name, "ready": registry.is_ready(name, _version(request))})

    @routes.get("/config")
    async def model_config(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_config(registry.find(name, _version(request))))

    @routes.get("/stats")
    async def model_statistics(name: str, request: Request) -> Response:
        return JSONResponse(descriptions.model_statistics(registry, name, _version(request)))

    @routes.get("/placement")
    async def model_placement(name: str, request: Request) -> Response:
        placement = registry.find(name, _version(request)).placement
        return Response(msgspec.json.encode(placement), media_type="application/json")

    @routes.get("/sample")
    async def sample_request(name: str, request: Request) -> Response:
        body = descriptions.sample_request(registry.find(name, _version(request)))
        if body is None:
            raise NotFoundError(f"model {name!r} has no sample request in JSON")
        return Response(body, media_type="application/json")

    @routes.post("/infer", openapi_extra=_INFER_BODY)
    async def infer(name: str, request: Request) -> Response:
        answer: asyncio.Future[handler.Response] = asyncio.get_running_loop().create_future()
        body = await read_body(request, options.max_request_bytes)
        inference = handler.RestInference(options, dict(request.scope["headers"]), body, answer.set_result)
        inference.start(registry, name, _version(request))
        if not answer.done():
            # Once the body has been read, the only message left is that the caller has gone.
            disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([answer, disconnect], return_when=asyncio.FIRST_COMPLETED)
            finally:
                disconnect.cancel()
                inference.abandon()
        return _to_starlette(answer.result())

    return routes


def _version(request: Request) -> str:
    return str(request.path_params.get("version", ""))


def _readiness(body: dict[str, Any]) -> Response:
    return JSONResponse(body) if body["ready"] else JSONResponse(body, 503, {"retry-after": "1"})


def _to_starlette(response: handler.Response) -> Response:
    status, headers, body = response
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})


async def _on_error(request: Request, error: BatchlineError) -> Response:
    return _to_starlette(handler.error_response(error))


async def _on_http_error(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']}"
    return JSONResponse({"error": message}, error.status_code, error.headers)
