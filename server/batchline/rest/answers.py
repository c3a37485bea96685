"""How FastAPI's routes answer, whichever protocol they speak."""

import asyncio
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse, Response

from batchline.models.registry import Registry
from batchline.options import ServerOptions
from batchline.rest import handler
from batchline.rest.bodies import read_body


async def infer(
    kind: type[handler.RestInference], registry: Registry, options: ServerOptions, name: str, request: Request
) -> Response:
    answer: asyncio.Future[handler.Response] = asyncio.get_running_loop().create_future()
    body = await read_body(request, options.max_request_bytes)
    inference = kind(options, dict(request.scope["headers"]), body, answer.set_result)
    await inference.prepare(request.scope["query_string"])
    inference.start(registry, name, version_in(request))
    if not answer.done():
        # Once the body has been read, the only message left is that the caller has gone.
        disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            inference.abandon()
    return to_starlette(answer.result())


def version_in(request: Request) -> str:
    return str(request.path_params.get("version", ""))


def readiness(body: dict[str, Any]) -> Response:
    return JSONResponse(body) if body["ready"] else JSONResponse(body, 503, {"retry-after": "1"})


def to_starlette(response: handler.Response) -> Response:
    status, headers, body = response
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})
