"""The repository API's routes."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from batchline.dialects.amdinfer.service import AmdinferService
from batchline.models.control import Control
from batchline.rest.answers import version_in
from batchline.rest.bodies import read_fields
from batchline_protos.errors import InvalidInputError


def repository_routes(control: Control, amdinfer: AmdinferService) -> APIRouter:
    """amdinfer loads and unloads by the same paths, so its service, which accepts more, has those."""
    routes = APIRouter(prefix="/v2/repository")

    @routes.post("/index")
    async def repository_index(request: Request) -> Response:
        return JSONResponse(await control.index(only_ready=(await read_fields(request)).get("ready") is True))

    @routes.post("/models/{name}/load")
    @routes.post("/models/{name}/versions/{version}/load", include_in_schema=False)
    async def load_model(name: str, request: Request) -> Response:
        control.require_permission()
        await amdinfer.load_model(name, version_in(request), await _parameters(request))
        return JSONResponse({"name": name, "load": True})

    @routes.post("/models/{name}/unload")
    @routes.post("/models/{name}/versions/{version}/unload", include_in_schema=False)
    async def unload_model(name: str, request: Request) -> Response:
        control.require_permission()
        await amdinfer.unload(name, version_in(request), await _parameters(request))
        return JSONResponse({"name": name, "unload": True})

    return routes


async def _parameters(request: Request) -> dict[str, Any]:
    """Triton's callers put them under a key, and amdinfer's send them bare."""
    fields = await read_fields(request)
    parameters = fields.get("parameters", fields) or {}
    if not isinstance(parameters, dict):
        raise InvalidInputError("expected 'parameters' to be a JSON object")
    return parameters
