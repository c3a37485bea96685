"""Whether the less travelled paths grow faster than their job: each at a usual size, and at ten times that.

A cost is the CPU time of the server and its children, which other load on the machine disturbs little.
"""

import http.client
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import psutil

from benchmarks import HOST, WORKSPACE, BenchmarkError
from benchmarks.client import TIMEOUT_S, RequestError, call_http
from benchmarks.comparison import Effort
from benchmarks.dialects import Message
from benchmarks.experiments.wide_cases import CASES, Case, sample, write_echo
from benchmarks.models import MLP
from benchmarks.processes import Command
from benchmarks.report import Report, Row
from benchmarks.servers import BATCHLINE, free_ports

_SERVICE = "/inference.GRPCInferenceService"
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
_SHARE_OF_A_TURN = 1 / 8
"""How much CPU time each figure is measured over."""
_USUAL_MODELS = 10
_RESET_PEAK = "5"

Send = Callable[[], list[bytes]]


class _Cost(NamedTuple):
    cpu_ms: float
    added_mib: float | None = None
    """How far the peak of resident memory rose above that of the idle server."""


class _Server(NamedTuple):
    process: psutil.Process
    http_port: int
    grpc_port: int


def run(effort: Effort) -> Iterator[Report]:
    seconds = effort.seconds * _SHARE_OF_A_TURN
    faults: list[str] = []
    rows = [_case_row(case, seconds, faults) for case in CASES]
    rows += [_metrics_row(seconds), *_command_rows()]
    yield Report("CPU time and added memory for one job, at a usual size and at ten times that", rows, faults)


def _case_row(case: Case, seconds: float, faults: list[str]) -> Row:
    costs = []
    with _scratch() as folder:
        exchanges = {size: case.prepare(folder / f"m{size}", size) for size in (case.usual, 10 * case.usual)}
        with _serving(folder) as server:
            idle_mib = _reset_peak(server.process)
            for size, exchange in exchanges.items():
                with _sender(server, exchange.request) as send:
                    cpu_ms = _cpu_ms_each(server.process, send, seconds)
                    if any(exchange.read(reply) != exchange.expected for reply in send()):
                        faults.append(f"a wrong answer to {case.name}, with {size} {case.unit}")
                costs.append(_Cost(cpu_ms, _peak_mib(server.process) - idle_mib))
    return _row(case.name, f"{case.usual:,} {case.unit}", *costs)


def _metrics_row(seconds: float) -> Row:
    costs = []
    for count in (_USUAL_MODELS, 10 * _USUAL_MODELS):
        with _scratch() as folder:
            _write_models(folder, count)
            with _serving(folder) as server, _sender(server, Message("/metrics", {}, b"")) as send:
                idle_mib = _reset_peak(server.process)
                cpu_ms = _cpu_ms_each(server.process, send, seconds)
                costs.append(_Cost(cpu_ms, _peak_mib(server.process) - idle_mib))
    return _row("/metrics", f"{_USUAL_MODELS} models", *costs)


def _command_rows() -> Iterator[Row]:
    for command in ("--help", "doctor"):
        yield _row(f"batchline {command}", None, _command_cost(command))
    with _scratch() as folder:
        np.save(inputs := folder / "x.npy", MLP.load_requests[0]["x"])
        commands = {"serve --check": [], "run": [inputs], "inspect": [], "explain": [], "profile": [inputs]}
        for command, more in commands.items():
            yield _row(f"batchline {command}", "the MLP", _command_cost(command, MLP.path, *more))
        few, many = (_write_models(folder / str(times), times * _USUAL_MODELS) for times in (1, 10))
        costs = [_command_cost("serve --check", repository) for repository in (few, many)]
    yield _row("batchline serve --check", f"{_USUAL_MODELS} models", *costs)


def _row(name: str, size: str | None, usual: _Cost, tenfold: _Cost | None = None) -> Row:
    return {
        "case": name,
        "usual size": size,
        "ms": usual.cpu_ms,
        "ms at 10x": tenfold and tenfold.cpu_ms,
        "growth": tenfold and tenfold.cpu_ms / usual.cpu_ms,
        "MiB": usual.added_mib,
        "MiB at 10x": tenfold and tenfold.added_mib,
    }


def _write_models(repository: Path, count: int) -> Path:
    for number in range(count):
        write_echo(repository / f"m{number}", {"x": sample("FP32", 1, 4)})
    return repository


@contextmanager
def _scratch() -> Iterator[Path]:
    WORKSPACE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=WORKSPACE) as folder:
        yield Path(folder)


@contextmanager
def _serving(repository: Path) -> Iterator[_Server]:
    http_port, grpc_port = free_ports()
    flags = [f"--http-port={http_port}", f"--grpc-port={grpc_port}", "--grace-seconds=0"]
    log = repository / "server.log"
    with Command([BATCHLINE, "serve", repository, *flags]).running(log) as process:
        deadline = time.monotonic() + TIMEOUT_S
        while not _is_ready(http_port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"Batchline did not start\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        yield _Server(process, http_port, grpc_port)


def _is_ready(port: int) -> bool:
    try:
        return bool(call_http(port, "GET", Message("/v2/health/ready", {}, b"")))
    except RequestError:
        return False


@contextmanager
def _sender(server: _Server, request: Message | list[bytes]) -> Iterator[Send]:
    """Keeps its connection, whose cost would hide that of a small request."""
    if isinstance(request, Message):
        with closing(http.client.HTTPConnection(HOST, server.http_port, timeout=TIMEOUT_S)) as connection:
            yield lambda: [_over_rest(connection, request)]
        return
    with grpc.insecure_channel(f"{HOST}:{server.grpc_port}", _CHANNEL_OPTIONS) as channel:
        if len(request) > 1:
            stream: grpc.StreamStreamMultiCallable[bytes, bytes]
            stream = channel.stream_stream(f"{_SERVICE}/ModelStreamInfer")
            yield lambda: list(stream(iter(request), timeout=TIMEOUT_S))
        else:
            unary: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"{_SERVICE}/ModelInfer")
            yield lambda: [unary(request[0], timeout=TIMEOUT_S)]


def _over_rest(connection: http.client.HTTPConnection, message: Message) -> bytes:
    connection.request("POST" if message.body else "GET", message.path, message.body, message.headers)
    response = connection.getresponse()
    if response.status != http.client.OK:
        raise RequestError(f"{message.path}: HTTP {response.status}: {response.read(200)!r}")
    return response.read()


def _cpu_ms_each(process: psutil.Process, send: Send, seconds: float) -> float:
    send()  # It may start a child.
    family = _family(process)

    def used_s() -> float:
        return sum(sum(member.cpu_times()[:2]) for member in family)

    count, before = 0, used_s()
    while (spent := used_s() - before) < seconds:
        send()
        count += 1
    return 1000 * spent / count


def _peak_mib(process: psutil.Process) -> float:
    """psutil has no peak on Linux."""
    statuses = [Path(f"/proc/{member.pid}/status").read_text() for member in _family(process)]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def _reset_peak(process: psutil.Process) -> float:
    """Forgets what loading needed, and returns the memory in use."""
    for member in _family(process):
        Path(f"/proc/{member.pid}/clear_refs").write_text(_RESET_PEAK)
    return _peak_mib(process)


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _command_cost(command: str, *paths: Path) -> _Cost:
    def used_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used_s()
    Command([BATCHLINE, *command.split(), *paths]).output(TIMEOUT_S)
    return _Cost(1000 * (used_s() - before))
