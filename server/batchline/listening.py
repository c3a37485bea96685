"""What every listener has in common."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from batchline.options import ServerOptions
from batchline_protos.errors import SetupError

BACKLOG = 2048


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
            backlog=BACKLOG,
            dualstack_ipv6=options.host == "::" and socket.has_dualstack_ipv6(),
        )
    except (OSError, UnicodeError) as error:
        reason = str(error).partition(" (while")[0]
        raise SetupError(
            f"can't listen for {purpose} on {options.address(port)}: {reason}; "
            f"choose another --host or --{purpose.lower()}-port"
        ) from None


class Backlog:
    """uvloop accepts one connection in each turn of the loop. Under load a turn takes milliseconds, and a
    probe would wait seconds behind a crowd of new callers. So each connection brings the others with it."""

    def __init__(
        self, listening: socket.socket, connect: Callable[..., asyncio.BaseProtocol], tls: dict[str, Any]
    ) -> None:
        """`tls` holds the arguments that the server was created with."""
        listening.setblocking(False)
        self._socket = listening
        self._connect = connect
        self._tls = tls
        self._joining: set[asyncio.Task[None]] = set()

    def connect(self, **arguments: Any) -> asyncio.BaseProtocol:
        """Stands in for the protocol's factory."""
        connect = partial(self._connect, **arguments)
        with suppress(OSError):
            for _ in range(BACKLOG):
                task = asyncio.ensure_future(self._join(self._socket.accept()[0], connect))
                self._joining.add(task)
                task.add_done_callback(self._joining.discard)
        return connect()

    async def _join(self, connection: socket.socket, connect: Callable[[], asyncio.BaseProtocol]) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(connect, connection, **self._tls)
        except OSError:  # The caller has gone, or has failed the TLS handshake.
            connection.close()
