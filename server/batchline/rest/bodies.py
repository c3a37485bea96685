"""Reads a request's body, up to a limit."""

import io

from fastapi import Request
from starlette.requests import ClientDisconnect

from batchline_protos.errors import AbandonedError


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
