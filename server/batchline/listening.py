"""What every listener has in common."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from batchline.access.limits import Limits
from batchline.options import ServerOptions
from batchline_protos.errors import SetupError

_BACKLOG = 2048
_PAUSE_SECONDS = 0.02
_LAST_HANDSHAKE_SECONDS = 0.5
_FOREVER_SECONDS = 1e8


class Listener(Protocol):
    description: str

    async def start(self) -> None: ...

    async def drain(self) -> None:
        """Stops accepting, and returns once everything that was accepted has been answered."""


def listening_socket(options: ServerOptions, port: int, purpose: str) -> socket.socket:
    """Raises SetupError."""
    try:
        family, _, _, _, address = socket.getaddrinfo(options.host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(
            address,
            family=family,
            backlog=_BACKLOG,
            dualstack_ipv6=options.host == "::" and socket.has_dualstack_ipv6(),
        )
    except (OSError, UnicodeError) as error:
        reason = str(error).partition(" (while")[0]
        raise SetupError(
            f"can't listen for {purpose} on {options.address(port)}: {reason}; "
            f"choose another --host or --{purpose.lower()}-port"
        ) from None


class Acceptor:
    """Accepts all waiting connections together. uvloop's own server takes one in each turn of the loop, so
    under load a probe would wait seconds behind a crowd. Nor could it count handshakes, or pause."""

    def __init__(
        self,
        listening: socket.socket,
        connect: Callable[[], asyncio.BaseProtocol],
        limits: Limits,
        tls: ssl.SSLContext | None,
    ) -> None:
        listening.setblocking(False)
        self._socket = listening
        self._connect = connect
        self._limits = limits
        self._tls: dict[str, Any] = {}
        if tls:
            # `close_when_sent` and the checks for stalls bound the shutdown.
            timeouts = {
                "ssl_handshake_timeout": limits.stall_seconds,
                "ssl_shutdown_timeout": _FOREVER_SECONDS,
            }
            self._tls = {"ssl": tls, **timeouts}
        self._joining: dict[socket.socket, asyncio.Task[None]] = {}

    def start(self) -> None:
        self._accepting = asyncio.create_task(self._accept())

    async def close(self) -> None:
        """Once this returns, no further connection is made."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        if self._joining:
            await asyncio.wait(self._joining.values(), timeout=_LAST_HANDSHAKE_SECONDS)
        for connection in self._joining:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(*self._joining.values())

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                if self._limits.may_accept:
                    self._take((await loop.sock_accept(self._socket))[0])
                while self._limits.may_accept:
                    self._take(self._socket.accept()[0])
            except (BlockingIOError, ConnectionError):
                continue
            except OSError:  # The system is out of descriptors or memory.
                pass
            await asyncio.sleep(_PAUSE_SECONDS)

    def _take(self, connection: socket.socket) -> None:
        self._limits.joining += 1
        self._joining[connection] = asyncio.create_task(self._join(connection))

    async def _join(self, connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(self._connect, connection, **self._tls)
        except OSError:  # The caller has gone, or has failed the TLS handshake.
            connection.close()
        finally:
            self._limits.joining -= 1
            del self._joining[connection]
