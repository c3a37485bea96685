"""Reads a request's body, up to a limit."""

import io
from typing import Any

import msgspec
from fastapi import Request
from starlette.requests import ClientDisconnect

from batchline.access.limits import MAX_CONTROL_BYTES
from batchline_protos.errors import AbandonedError, InvalidInputError, TooLargeError, parse_problem


async def read_body(request: Request, max_bytes: int, into: io.BytesIO) -> int:
    """Returns its length. Reading stops past `max_bytes`, and never starts if the length is declared so."""
    if (declared := int(request.headers.get("content-length", "").strip().lstrip("0") or 0)) > max_bytes:
        return declared
    length = 0
    try:
        async for chunk in request.stream():
            if (length := length + len(chunk)) > max_bytes:
                break
            into.write(chunk)
    except ClientDisconnect:
        raise AbandonedError("the caller stopped sending") from None
    return length


async def read_fields(request: Request) -> dict[str, Any]:
    """A small JSON object. Clients also send nothing, or `null`, for an empty one."""
    body = io.BytesIO()
    if await read_body(request, MAX_CONTROL_BYTES, body) > MAX_CONTROL_BYTES:
        raise TooLargeError(f"the body is over the limit of {MAX_CONTROL_BYTES} bytes")
    try:
        return msgspec.json.decode(body.getvalue().strip() or b"null", type=dict[str, Any] | None) or {}
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"expected a JSON object: {parse_problem(error)}") from None
