"""How FastAPI's routes answer, whichever protocol they speak."""

import asyncio
from functools import partial
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse, Response

from batchline.rest import coding
from batchline.rest.bodies import read_body
from batchline.rest.framing import BodyBuffer, framing_of
from batchline.rest.handler import RestInference, RestService


async def infer(kind: type[RestInference], service: RestService, name: str, request: Request) -> Response:
    answer: asyncio.Future[coding.Response] = asyncio.get_running_loop().create_future()
    headers, max_bytes = dict(request.scope["headers"]), service.options.max_request_bytes
    query, takes_binary = request.scope["query_string"], kind.takes_binary_tensors
    framing = partial(framing_of, headers, query, max_bytes=max_bytes, takes_binary_tensors=takes_binary)
    buffer = BodyBuffer(framing(0))
    length = await read_body(request, max_bytes, buffer)
    inference = kind(service, framing(length), buffer.body(), answer.set_result)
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
