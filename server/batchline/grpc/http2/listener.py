"""The listening socket."""

from functools import partial

from batchline.access.gate import Gate
from batchline.access.tls import server_context
from batchline.grpc.http2.connection import Connection, Connections
from batchline.grpc.http2.routing import Router
from batchline.grpc.table import MethodTable
from batchline.listening import Acceptor, listening_socket
from batchline.options import ServerOptions


class Http2Server:
    def __init__(self, table: MethodTable, gate: Gate, options: ServerOptions) -> None:
        """Raises SetupError."""
        self._connections = Connections()
        router = Router(table, gate, options.max_request_bytes)
        self._connect = partial(Connection, self._connections, router, gate.limits, options)
        tls = server_context(options, "h2")
        listening = listening_socket(options, options.grpc_port, "gRPC")
        self._acceptor = Acceptor(listening, self._connect, gate.limits, tls)
        self.description = f"{options.address(listening.getsockname()[1])} for gRPC"

    async def start(self) -> None:
        self._acceptor.start()

    async def drain(self) -> None:
        """Stops accepting, and returns once every accepted call has been answered."""
        await self._acceptor.close()
        await self._connections.drain()
