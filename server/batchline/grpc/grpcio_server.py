"""Serves the method table on grpcio."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import grpc

from batchline.access.gate import Gate
from batchline.access.limits import MAX_HEAD_BYTES
from batchline.grpc.table import Metadata, MethodTable, Stream, Unary, awaitable_answer, status_of
from batchline.options import ServerOptions
from batchline_protos.errors import BatchlineError, SetupError

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
_MAX_PENDING_CALLS = 1 << 16
_FOREVER_SECONDS = 1e8
_QUIET_SECONDS = 0.5


class GrpcioServer:
    def __init__(self, table: MethodTable, gate: Gate, options: ServerOptions) -> None:
        max_age = options.grpc_max_age_seconds
        self._calls = _OpenCalls()
        self._server = grpc.aio.server(
            handlers=[_Router(table, gate, self._calls)],
            options=[
                ("grpc.max_receive_message_length", options.max_request_bytes),
                # By default a second server would share the port, and take half of the callers.
                ("grpc.so_reuseport", 0),
                # By default calls are cancelled once a thousand of them wait for Python to pick them up.
                ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
                ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
                ("grpc.max_allowed_incoming_connections", gate.limits.max_connections),
                ("grpc.max_metadata_size", MAX_HEAD_BYTES),
                ("grpc.absolute_max_metadata_size", MAX_HEAD_BYTES),
                ("grpc.server_handshake_timeout_ms", round(1000 * options.stall_seconds)),
                *([("grpc.max_connection_age_ms", round(1000 * max_age))] if max_age else []),
            ],
        )
        wanted = options.address(options.grpc_port)
        try:
            if credentials := _credentials(options):
                port = self._server.add_secure_port(wanted, credentials)
            else:
                port = self._server.add_insecure_port(wanted)
        except RuntimeError:
            raise SetupError(
                f"can't listen for gRPC on {wanted}: it is in use or not allowed; choose another --grpc-port"
            ) from None
        self.description = f"{options.address(port)} for gRPC"

    async def start(self) -> None:
        await self._server.start()

    async def drain(self) -> None:
        """Stops accepting, and returns once every accepted call has been answered."""
        stopping = asyncio.create_task(self._server.stop(_FOREVER_SECONDS))
        # grpcio would also wait 20 seconds for each idle peer that doesn't acknowledge the goodbye.
        while not (await asyncio.wait([stopping], timeout=_QUIET_SECONDS))[0]:
            if not self._calls.count:
                await self._server.stop(_QUIET_SECONDS)


class _OpenCalls:
    """Counts each call until its reply has been sent."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, context: Context) -> None:
        self.count += 1
        context.add_done_callback(self._remove)  # type: ignore[arg-type]

    def _remove(self, _: object) -> None:
        self.count -= 1


class _Router(grpc.GenericRpcHandler):
    def __init__(self, table: MethodTable, gate: Gate, calls: _OpenCalls) -> None:
        self._gate = gate
        self._handlers = {
            path: _unary_handler(method, calls)
            if isinstance(method, Unary)
            else _stream_handler(method, calls)
            for path, method in table.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        """Comes before any message is read. grpcio doesn't show the authority."""
        path, metadata = handler_call_details.method, handler_call_details.invocation_metadata
        headers = {name.encode(): value.encode() for name, value in metadata if isinstance(value, str)}
        refusal = self._gate.refusal(path, headers)
        if refusal is None:
            return self._handlers.get(path)

        async def refuse(_: AsyncIterator[bytes], context: Context) -> None:
            await _abort(context, refusal)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _credentials(options: ServerOptions) -> grpc.ServerCredentials | None:
    if not (options.tls_cert and options.tls_key):
        return None
    pair = Path(options.tls_key).read_bytes(), Path(options.tls_cert).read_bytes()
    authority = Path(options.tls_client_ca).read_bytes() if options.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=authority is not None)


def _unary_handler(method: Unary, calls: _OpenCalls) -> Any:
    async def handle(payload: bytes, context: Context) -> bytes:
        calls.add(context)
        answer, respond = awaitable_answer()
        try:
            abandon = method.start(payload, _metadata(context), respond)
        except BatchlineError as error:
            await _abort(context, error)
        finally:
            del payload  # Aborting leaves this frame to the garbage collector.
        try:
            result, metadata = await answer
        finally:
            if abandon:
                abandon()
        if metadata:
            await context.send_initial_metadata(tuple(metadata.items()))
            context.set_trailing_metadata(tuple(metadata.items()))
        if isinstance(result, BatchlineError):
            await _abort(context, result)
        return b"".join(result)

    return grpc.unary_unary_rpc_method_handler(handle)


def _stream_handler(method: Stream, calls: _OpenCalls) -> Any:
    async def handle(payloads: AsyncIterator[bytes], context: Context) -> None:
        def set_trailers(metadata: Metadata) -> None:
            context.set_trailing_metadata(tuple(metadata.items()))

        calls.add(context)
        try:
            async with aclosing(method.run(aiter(payloads), _metadata(context), set_trailers)) as replies:
                async for reply in replies:
                    await context.write(reply)
        except BatchlineError as error:
            await _abort(context, error)

    return grpc.stream_stream_rpc_method_handler(handle)


def _metadata(context: Context) -> Metadata:
    return {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}


async def _abort(context: Context, error: BatchlineError) -> NoReturn:
    code, message = status_of(error)
    await context.abort(grpc.StatusCode[code], message)
