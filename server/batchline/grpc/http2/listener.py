"""The listening socket."""

import asyncio
from functools import partial
from typing import Any

from batchline.access.gate import Gate
from batchline.access.tls import server_context
from batchline.grpc.http2.connection import Connection, Connections
from batchline.grpc.http2.routing import Router
from batchline.grpc.table import MethodTable
from batchline.listening import BACKLOG, Backlog, listening_socket
from batchline.options import ServerOptions

_TLS_GOODBYE_SECONDS = 1


class Http2Server:
    def __init__(self, table: MethodTable, gate: Gate, options: ServerOptions) -> None:
        """Raises SetupError."""
        self._connections = Connections()
        router = Router(table, gate, options.max_request_bytes)
        self._connect = partial(Connection, self._connections, router, gate.limits, options)
        self._tls: dict[str, Any] = {}
        if context := server_context(options, "h2"):
            self._tls = {
                "ssl": context,
                "ssl_handshake_timeout": options.stall_seconds,
                "ssl_shutdown_timeout": _TLS_GOODBYE_SECONDS,
            }
        self._socket = listening_socket(options, options.grpc_port, "gRPC")
        self.description = f"{options.address(self._socket.getsockname()[1])} for gRPC"

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        connect = Backlog(self._socket, self._connect, self._tls).connect
        self._server = await loop.create_server(connect, sock=self._socket, backlog=BACKLOG, **self._tls)

    async def drain(self) -> None:
        """Stops accepting, and returns once every accepted call has been answered."""
        self._server.close()
        await self._connections.drain()
