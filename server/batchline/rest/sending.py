"""How far a connection's replies have got."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

_TCP_INFO = struct.Struct("=120xQ16xI")
"""Linux's tcpi_bytes_acked and tcpi_notsent_bytes."""


class Progress(NamedTuple):
    is_waiting: bool
    """Some bytes have yet to be sent."""
    position: int
    """Grows by what the caller takes. Only a difference within one reply means anything."""


def progress_of(transport: asyncio.WriteTransport) -> Progress:
    """Asks the system where it can. The transport's own buffer stands still while a steady reader works
    through the megabytes in the system's, and under TLS it doesn't count what is already encrypted."""
    buffered = transport.get_write_buffer_size()
    if sys.platform == "linux" and (connection := transport.get_extra_info("socket")):
        with suppress(OSError, struct.error):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            acknowledged, unsent = _TCP_INFO.unpack(info)
            if acknowledged:  # A sandbox's kernel may not count.
                return Progress(bool(buffered or unsent), acknowledged)
    return Progress(bool(buffered), -buffered)
