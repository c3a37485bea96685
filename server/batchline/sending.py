"""How far a connection's replies have got, and how it closes without cutting them short."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

_TCP_INFO = struct.Struct("=120xQ16xI")
"""Linux's tcpi_bytes_acked and tcpi_notsent_bytes."""
_TLS_GOODBYE_SECONDS = 0.5


class Progress(NamedTuple):
    is_waiting: bool
    """Some bytes have yet to be sent."""
    position: int
    """Grows by what the caller takes. Without `written_bytes`, only within one reply."""


def progress_of(transport: asyncio.WriteTransport, written_bytes: int = 0) -> Progress:
    """Asks the system where it can. The transport's own buffer stands still while a steady reader works
    through the megabytes in the system's, and under TLS it doesn't count what is already encrypted."""
    buffered = transport.get_write_buffer_size()
    if sys.platform == "linux" and (connection := transport.get_extra_info("socket")):
        with suppress(OSError, struct.error):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            acknowledged, unsent = _TCP_INFO.unpack(info)
            if acknowledged:  # A sandbox's kernel may not count.
                return Progress(bool(buffered or unsent), acknowledged)
    return Progress(bool(buffered), written_bytes - buffered)


def close_when_sent(transport: asyncio.WriteTransport) -> None:
    """Under TLS, closing also waits for the caller's goodbye, which an idle one never sends. The loop's own
    limit on that wait would cut a slow reader off, so this one starts only once all has left."""
    if not transport.is_closing():
        transport.close()
    if transport.get_extra_info("sslcontext"):
        _abort_when_sent(transport, was_waiting=True)


def _abort_when_sent(transport: asyncio.WriteTransport, was_waiting: bool) -> None:
    if transport.get_extra_info("socket") is None:
        return
    is_waiting = progress_of(transport).is_waiting
    if is_waiting or was_waiting:
        asyncio.get_running_loop().call_later(_TLS_GOODBYE_SECONDS, _abort_when_sent, transport, is_waiting)
    else:
        transport.abort()
