"""An HTTP client cheap enough to hold thousands of requests open on the server's own cores."""

import asyncio
import re
import time
from dataclasses import dataclass

from benchmarks import HOST
from benchmarks.dialects import Message
from benchmarks.servers import READINESS

_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    status: int | None
    """None where the connection broke."""
    body: bytes
    latency_ms: float


def serialize(method: str, message: Message) -> bytes:
    headers = message.headers | {"Host": HOST, "Content-Length": str(len(message.body))}
    lines = [f"{method} {message.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + message.body


HEALTH_CHECK = serialize("GET", READINESS)


class Connections:
    """Opens another connection whenever all are busy, so that no request waits for an earlier one."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._opened: list[asyncio.StreamWriter] = []

    async def exchange(self, request: bytes) -> Reply:
        started = time.monotonic()
        try:
            status, body = await self._exchange(request)
        except (OSError, asyncio.IncompleteReadError):
            status, body = None, b""
        return Reply(status, body, (time.monotonic() - started) * 1000)

    def close(self) -> None:
        for writer in self._opened:
            writer.close()

    async def _exchange(self, request: bytes) -> tuple[int, bytes]:
        reader, writer = await self._take()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        length = _CONTENT_LENGTH.search(head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        self._idle.append((reader, writer))
        return int(head.split(maxsplit=2)[1]), body

    async def _take(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        reader, writer = await asyncio.open_connection(HOST, self._port)
        self._opened.append(writer)
        return reader, writer
