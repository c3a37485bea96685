"""The choice of what serves the method table. Only the chosen library is imported."""

from batchline.access.gate import Gate
from batchline.grpc.table import MethodTable
from batchline.listening import Listener
from batchline.options import ServerOptions


def grpc_server(table: MethodTable, gate: Gate, options: ServerOptions) -> Listener:
    """Raises SetupError."""
    if options.grpc_transport == "grpcio":
        from batchline.grpc.grpcio_server import GrpcioServer

        return GrpcioServer(table, gate, options)
    from batchline.grpc.http2.listener import Http2Server

    return Http2Server(table, gate, options)
