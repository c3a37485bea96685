"""The routes of `/ui` and `/docs`. Every address in them is relative, so they work behind a path prefix."""

import msgspec
from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response

from batchline.models.registry import Registry
from batchline.ui.assets import asset
from batchline.ui.state import page_state


def ui_routes(registry: Registry) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/ui")
    async def page() -> Response:
        return asset("index.html")

    @routes.get("/ui/")
    async def page_with_slash() -> Response:
        return RedirectResponse("../ui")

    @routes.get("/docs")
    async def api_reference() -> Response:
        return asset("docs.html")

    @routes.get("/ui/static/{name}")
    async def static_file(name: str) -> Response:
        return asset(name)

    @routes.get("/ui/state")
    async def state(model: str = "", version: str = "") -> Response:
        body = msgspec.json.encode(page_state(registry, model, version))
        return Response(body, headers={"cache-control": "no-store"}, media_type="application/json")

    return routes
