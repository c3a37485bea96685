"""A real `batchline serve` on free loopback ports, for the length of a run."""

import asyncio
import json
import logging
import re
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from batchline.bench.address import Address
from batchline.bench.rest_client import RestClient
from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")

_HOST = "127.0.0.1"
_FLAGS = (
    "--grace-seconds=0",
    f"--host={_HOST}",
    "--http-port=0",
    "--grpc-port=0",
    "--metrics-port=0",  # A variable may name one that another server holds.
    "--log-format=json",
    "--log-level=info",
)
_LISTENING = re.compile(r"listening on \S+:(\d+) for HTTP and \S+:(\d+) for gRPC")
_POLL_SECONDS = 0.05
_PROBE_SECONDS = 5
_STOP_SECONDS = 5


@asynccontextmanager
async def child_server(
    path: str, flags: Sequence[str], headers: dict[str, str]
) -> AsyncIterator[tuple[Address, Address]]:
    """Gives its REST and gRPC addresses once it is ready."""
    # -P keeps the working folder, where models often have code, off the import path.
    command = (sys.executable, "-P", "-m", "batchline", "serve", *flags, *_FLAGS, "--", path)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=sys.stderr, stderr=asyncio.subprocess.PIPE
    )
    assert process.stderr
    output = _Output(process.stderr)
    try:
        while not output.ports:
            await output.pause()
        rest = Address("http", _HOST, output.ports[0], headers=headers)
        await _until_ready(rest, output)
        yield rest, Address("grpc", _HOST, output.ports[1], headers=headers)
        if process.returncode is not None:
            log.error("the server exited with status %d", process.returncode)
    finally:
        output.reading.cancel()
        await _stop(process)


class _Output:
    """Reads the server's log for its ports, and passes on its warnings."""

    def __init__(self, stream: asyncio.StreamReader) -> None:
        self.ports: tuple[int, ...] = ()
        self.reading = asyncio.create_task(self._read(stream))
        self._last_plain_line = "the server ended before it was ready"

    async def pause(self) -> None:
        """Raises the server's own complaint if it has ended."""
        await asyncio.wait([self.reading], timeout=_POLL_SECONDS)
        if self.reading.done():
            raise SetupError(self._last_plain_line.removeprefix("error: "))

    async def _read(self, stream: asyncio.StreamReader) -> None:
        while not stream.at_eof():
            with suppress(ValueError):  # The stream drops a line that is over its limit.
                if line := (await stream.readline()).decode(errors="replace").strip():
                    self._note(line)

    def _note(self, line: str) -> None:
        try:
            entry = json.loads(line)
            level, message = entry["level"], str(entry["message"])
        except (ValueError, LookupError, TypeError):
            self._last_plain_line = line
            level, message = "info", line
        if not self.ports and (listening := _LISTENING.match(message)):
            self.ports = tuple(map(int, listening.groups()))
        log.log(logging.DEBUG if level == "info" else logging.WARNING, "server: %s", message)


async def _until_ready(address: Address, output: _Output) -> None:
    client = RestClient(address, _PROBE_SECONDS)
    try:
        while not await client.is_ready():
            await output.pause()
    finally:
        await client.close()


async def _stop(process: asyncio.subprocess.Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
