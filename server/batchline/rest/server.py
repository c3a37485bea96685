"""Runs uvicorn under the server's own control of signals and sockets."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import FastAPI

from batchline.access.gate import Gate
from batchline.access.tls import server_context
from batchline.listening import Acceptor, listening_socket
from batchline.options import ServerOptions
from batchline.rest.connection import Connection
from batchline.rest.direct import DirectConnection
from batchline.rest.guard import guarded
from batchline.rest.handler import RestService
from batchline.rest.heads import InferHeads


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class RestServer:
    def __init__(
        self, app: FastAPI, gate: Gate, options: ServerOptions, port: int, service: RestService | None = None
    ) -> None:
        """With a service it is the main port, where inference takes the direct path. Without, it is the port
        for metrics and probes, whose callers need no certificate."""
        purpose = "HTTP" if service else "metrics"
        heads = InferHeads(options.max_request_bytes)
        protocol = partial(DirectConnection, service=service, heads=heads) if service else Connection
        tls = server_context(options, "http/1.1", checks_callers=service is not None)
        listening = listening_socket(options, port, purpose)
        connect = partial(protocol, gate=gate)
        config = uvicorn.Config(
            guarded(app, gate),
            interface="asgi3",
            http=cast(Any, connect),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=options.keep_alive_seconds,
        )
        config.load()
        self._uvicorn = _Uvicorn(config)
        connect = partial(connect, config=config, server_state=self._uvicorn.server_state, app_state={})
        self._acceptor = Acceptor(listening, connect, gate.limits, tls)
        self.url = f"{'https' if tls else 'http'}://{options.address(listening.getsockname()[1])}"
        self.description = f"{self.url} for {purpose}"

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._uvicorn.serve(sockets=[]))
        self._acceptor.start()

    def retire(self) -> None:
        """From now on each reply closes its connection, so that its caller's next goes to another replica."""
        self._uvicorn.server_state.lame_duck = True
        for connection in self._uvicorn.server_state.connections:
            connection.retire(within=0)

    async def drain(self) -> None:
        """Stops accepting, and returns once every accepted request has been answered."""
        await self._acceptor.close()
        self._uvicorn.should_exit = True
        await asyncio.shield(self._serving)
