"""HTTP/1.1 connections that send ready-made bytes, with no task, future or timer for each request."""

import asyncio
import ssl
from collections.abc import Callable
from time import perf_counter
from typing import Any, Generic, TypeVar, cast

import httptools

from batchline.bench.address import Address
from batchline.bench.client import Failure, timed_out

Answer = TypeVar("Answer")

_TIMEOUT_CHECK_SECONDS = 0.05


class ConnectionPool(Generic[Answer]):
    """Opens a connection whenever none is idle, so its callers bound its size.
    `read` is given each reply's status, and its body as far as `kept_bytes` or a little more."""

    def __init__(
        self, address: Address, timeout_seconds: float, read: Callable[[int, bytes], Answer], kept_bytes: int
    ) -> None:
        self.read = read
        self.kept_bytes = kept_bytes
        self.idle: list[_Connection] = []
        self.connections: set[_Connection] = set()
        self._address = address
        self._tls = ssl.create_default_context() if address.is_secure else None
        self._timeout_seconds = timeout_seconds
        self._watchdog = asyncio.create_task(self._expire_requests())

    def send(self, message: bytes, done: Callable[[Answer | Failure], None]) -> None:
        if self.idle:
            connection = self.idle.pop()
            connection.write(message)
        else:
            connection = _Connection(self)
            connection.opening = asyncio.create_task(self._open(connection, message))
        connection.done = done
        connection.sent_at = perf_counter()

    def close(self) -> None:
        self._watchdog.cancel()
        for connection in list(self.connections):
            connection.close()

    async def _open(self, connection: "_Connection", message: bytes) -> None:
        host, port = self._address.host, self._address.port
        try:
            await asyncio.get_running_loop().create_connection(lambda: connection, host, port, ssl=self._tls)
        except OSError as error:
            connection.fail(Failure("connection", str(error) or type(error).__name__))
        else:
            connection.write(message)

    async def _expire_requests(self) -> None:
        while True:
            await asyncio.sleep(_TIMEOUT_CHECK_SECONDS)
            cutoff = perf_counter() - self._timeout_seconds
            for connection in [each for each in self.connections if each.done and each.sent_at < cutoff]:
                connection.fail(timed_out(self._timeout_seconds))


class _Connection(asyncio.Protocol):
    """Has no callback for headers, so that the parser makes no objects of them."""

    write: Callable[[bytes], None]
    opening: asyncio.Task[None]
    sent_at: float

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self.done: Callable[[Any], None] | None = None
        self._pool = pool
        self._transport: asyncio.Transport | None = None
        self._parser = httptools.HttpResponseParser(cast(Any, self))
        self._chunks: list[bytes] = []
        self._room = pool.kept_bytes
        pool.connections.add(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(Failure("connection", str(error or "the server closed the connection without a reply")))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(Failure("connection", "the reply is not HTTP/1.1; a gRPC port takes grpc://"))

    def on_body(self, chunk: bytes) -> None:
        if self._room > 0:
            self._room -= len(chunk)
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        pool, done, status = self._pool, self.done, self._parser.get_status_code()
        if status < 200:
            return
        body = b"".join(self._chunks)
        self.done, self._chunks, self._room = None, [], pool.kept_bytes
        if done and self._parser.should_keep_alive():
            pool.idle.append(self)
        else:
            self.close()
        if done:
            done(pool.read(status, body))

    def fail(self, failure: Failure) -> None:
        done = self.done
        self.close()
        if done:
            done(failure)

    def close(self) -> None:
        self.done = None
        self.opening.cancel()
        self._pool.connections.discard(self)
        if self in self._pool.idle:
            self._pool.idle.remove(self)
        if self._transport:
            self._transport.abort()
