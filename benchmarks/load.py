"""Closed-loop load from wrk (REST) and h2load (gRPC): each connection sends, waits, and sends again."""

import json
import re
import shutil
import struct
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks import HOST, BenchmarkError
from benchmarks.client import TIMEOUT_S
from benchmarks.dialects import Message
from benchmarks.processes import Command
from benchmarks.servers import Running

_GRPC_PREFIX = struct.Struct(">?I")  # compressed, length


@dataclass(frozen=True)
class Measurement:
    rate: float
    """Successful requests per second."""
    p50_ms: float
    p99_ms: float
    errors: int


class Load:
    """The requests of one running server's model, written out once and sent as often as wanted."""

    def __init__(self, running: Running, connections: int, core: int | None = None) -> None:
        self._client = running.client
        self._folder = running.deployment.folder
        self._connections = connections
        self._core = core
        messages = [
            self._client.dialect.encode(request) for request in running.deployment.model.load_requests
        ]
        self._first = messages[0]
        self._bodies = [self._write_body(place, message) for place, message in enumerate(messages)]
        self._routes = [message.path for message in messages]

    def run(self, seconds: int) -> Measurement:
        return self._run_h2load(seconds) if self._client.speaks_grpc else self._run_wrk(seconds)

    def drain(self) -> None:
        """Waits behind the requests that a run left queued, so that they don't slow the next server."""
        self._client.send(self._first)

    def _run_wrk(self, seconds: int) -> Measurement:
        script = Path(__file__).with_name("wrk.lua")
        program = ["wrk", f"-d{seconds}", f"--timeout={TIMEOUT_S}", f"--script={script}"]
        posts = chain.from_iterable(zip(self._routes, self._bodies, strict=True))
        return read_wrk(self._generate(program, seconds, "--", *posts))

    def _run_h2load(self, seconds: int) -> Measurement:
        (body,) = self._bodies
        log = self._folder / "h2load.log"
        log.write_text("")
        reply_bytes = _GRPC_PREFIX.size + len(self._client.send(self._first))
        program = ["h2load", f"-D{seconds}", f"--data={body}", f"--log-file={log}"]
        summary = self._generate(program, seconds)
        return read_h2load(summary, log.read_text(), reply_bytes, seconds)

    def _generate(self, program: list[str], seconds: int, *trailing: object) -> str:
        headers = [f"--header={name}: {value}" for name, value in self._first.headers.items()]
        url = f"http://{HOST}:{self._client.port}{self._first.path}"
        command = Command([*program, "-t1", f"-c{self._connections}", *headers, url, *trailing])
        return command.pinned_to(self._core).output(seconds + TIMEOUT_S)

    def _write_body(self, place: int, message: Message) -> Path:
        prefix = _GRPC_PREFIX.pack(False, len(message.body)) if self._client.speaks_grpc else b""
        path = self._folder / f"{place}.body"
        path.write_bytes(prefix + message.body)
        return path


def require_generators() -> None:
    for program, package in {"wrk": "wrk", "h2load": "nghttp2-client"}.items():
        if shutil.which(program) is None:
            raise BenchmarkError(f"{program} is missing: install it, as with `apt install {package}`")


def read_wrk(output: str) -> Measurement:
    totals = json.loads(output.splitlines()[-1])
    rate = totals["answered"] / totals["duration_us"] * 1e6
    return Measurement(rate, totals["p50_us"] / 1000, totals["p99_us"] / 1000, totals["errors"])


def read_h2load(summary: str, log: str, reply_bytes: int, seconds: int) -> Measurement:
    """A gRPC error is an HTTP 200 with no body, so successes are counted from the bytes received."""
    totals = re.search(r"(\d+) succeeded, (\d+) failed.*\((\d+)\) data", summary, re.DOTALL)
    latencies_ms = [int(line.split()[2]) / 1000 for line in log.splitlines()]
    if totals is None or not latencies_ms:
        raise BenchmarkError(f"h2load finished no request:\n{summary}")
    completed, failed, received_bytes = map(int, totals.groups())
    answered = min(completed, received_bytes // reply_bytes)
    p50_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist()
    return Measurement(answered / seconds, p50_ms, p99_ms, errors=completed - answered + failed)
