"""How FastAPI's routes answer, whichever protocol they speak."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse, Response

from batchline.rest import coding
from batchline.rest.bodies import read_body
from batchline.rest.framing import JSON_LENGTH, BodyBuffer, framing_of
from batchline.rest.handler import RestInference, RestService


async def infer(
    kind: Callable[..., RestInference], service: RestService, name: str, request: Request
) -> Response:
    answer: asyncio.Future[coding.Response] = asyncio.get_running_loop().create_future()
    headers, max_bytes = dict(request.scope["headers"]), service.options.max_request_bytes
    if kind is not RestInference:
        headers.pop(JSON_LENGTH, None)
    buffer = BodyBuffer(framing_of(headers, 0, max_bytes))
    length = await read_body(request, max_bytes, buffer)
    inference = kind(service, framing_of(headers, length, max_bytes), buffer.body(), answer.set_result)
    buffer.close()
    inference.begin(name, version_in(request))
    if not answer.done():
        # Once the body has been read, the only message left is that the caller has gone.
        disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            inference.abandon()
    return to_starlette(await asyncio.shield(answer))


def version_in(request: Request) -> str:
    return str(request.path_params.get("version", ""))


def readiness(body: dict[str, Any]) -> Response:
    return JSONResponse(body) if body["ready"] else JSONResponse(body, 503, {"retry-after": "1"})


def to_starlette(response: coding.Response) -> Response:
    status, headers, body = response
    content = body if isinstance(body, bytes) else b"".join(body)
    return Response(content, status, {name.decode(): value.decode() for name, value in headers})
