"""The repository API's routes."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from batchline.models.control import Control
from batchline.rest.bodies import read_body
from batchline_protos.errors import InvalidInputError, TooLargeError

_MAX_BODY_BYTES = 1 << 20


def repository_routes(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v2/repository")

    @routes.post("/index")
    async def repository_index(request: Request) -> Response:
        return JSONResponse(await control.index(only_ready=(await read_fields(request)).get("ready") is True))

    @routes.post("/models/{name}/load")
    async def load_model(name: str, request: Request) -> Response:
        control.require_permission()
        await control.load(name, await _parameters(request))
        return JSONResponse({"name": name, "load": True})

    @routes.post("/models/{name}/unload")
    async def unload_model(name: str, request: Request) -> Response:
        control.require_permission()
        await control.unload(name, await _parameters(request))
        return JSONResponse({"name": name, "unload": True})

    return routes


async def read_fields(request: Request) -> dict[str, Any]:
    """A small JSON object. Clients also send nothing, or `null`, for an empty one."""
    body = await read_body(request, _MAX_BODY_BYTES)
    if body is None:
        raise TooLargeError(f"the body is over the limit of {_MAX_BODY_BYTES} bytes")
    try:
        return msgspec.json.decode(body.strip() or b"null", type=dict[str, Any] | None) or {}
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"expected a JSON object: {error}") from None


async def _parameters(request: Request) -> dict[str, Any]:
    parameters = (await read_fields(request)).get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidInputError("expected 'parameters' to be a JSON object")
    return parameters
