"""The route for the profiles of live requests."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import Response

from batchline.models.registry import Registry
from batchline_batching.admission import PROFILING_IS_OFF
from batchline_protos.codecs.profiles import decode_profile, encode_trace
from batchline_protos.errors import ForbiddenError, InvalidInputError, shown


def profile_routes(registry: Registry) -> APIRouter:
    routes = APIRouter()

    @routes.get("/profiles/{profile_id}")
    async def request_profile(name: str, profile_id: str, request: Request, format: str = "json") -> Response:
        registry.find(name, request.path_params.get("version", ""))
        if registry.profiles is None:
            raise ForbiddenError(PROFILING_IS_OFF)
        if format not in ("json", "trace"):
            raise InvalidInputError(f"format: expected 'json' or 'trace', got {shown(format)}")
        body = registry.profiles.find(name, profile_id)
        if format == "trace":
            body = await asyncio.to_thread(lambda: encode_trace(name, decode_profile(body)))
        return Response(body, media_type="application/json")

    return routes
