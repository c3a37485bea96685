"""Puts the gate in front of every route."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from batchline.access.gate import Gate
from batchline.rest.answers import to_starlette
from batchline.rest.errors import error_response


def guarded(app: ASGIApp, gate: Gate) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = gate.refusal(scope["path"], dict(scope["headers"]))
        await (to_starlette(error_response(refusal)) if refusal else app)(scope, receive, send)

    if not gate.origins.allowed:
        return guard
    # It goes outside, since a browser's preflight has no key, and a page must be able to read a refusal.
    return CORSMiddleware(guard, gate.origins.allowed, ["GET", "POST"], ["*"], expose_headers=["*"])
