"""What every listener has in common."""

import socket
from typing import Protocol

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
