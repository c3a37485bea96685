"""Reads a request's body, up to a limit."""

import io
from typing import Any

import msgspec
from fastapi import Request
from starlette.requests import ClientDisconnect

from batchline_protos.errors import AbandonedError, InvalidInputError, TooLargeError

_MAX_FIELDS_BYTES = 1 << 20


async def read_body(request: Request, max_bytes: int) -> bytes | None:
    """None if it is too large, which is known before reading wherever the length is declared."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        return None
    body = io.BytesIO()
    try:
        async for chunk in request.stream():
            if body.tell() + len(chunk) > max_bytes:
                return None
            body.write(chunk)
    except ClientDisconnect:
        raise AbandonedError("the caller stopped sending") from None
    return body.getvalue()


async def read_fields(request: Request) -> dict[str, Any]:
    """A small JSON object. Clients also send nothing, or `null`, for an empty one."""
    body = await read_body(request, _MAX_FIELDS_BYTES)
    if body is None:
        raise TooLargeError(f"the body is over the limit of {_MAX_FIELDS_BYTES} bytes")
    try:
        return msgspec.json.decode(body.strip() or b"null", type=dict[str, Any] | None) or {}
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"expected a JSON object: {error}") from None
