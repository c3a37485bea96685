"""What the benchmark needs from a server, and how one is brought up and down."""

import socket
import sysconfig
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import orjson
import psutil

from benchmarks import HOST, WORKSPACE, BenchmarkError
from benchmarks.client import Client, RequestError, call_http
from benchmarks.dialects import Message, OpenAiEmbeddings, OpenInferenceGrpc, OpenInferenceRest, Transport
from benchmarks.models import Model
from benchmarks.processes import Command

BATCHLINE = Path(sysconfig.get_path("scripts")) / "batchline"
READINESS = Message("/v2/health/ready", {}, b"")

_START_TIMEOUT_S = 60


@dataclass(frozen=True)
class Deployment:
    """Everything about one launch that is not the server's own setting."""

    model: Model
    transport: Transport
    folder: Path
    http_port: int
    grpc_port: int


@dataclass(frozen=True)
class Server(ABC):
    """A server with its settings, which are the fields."""

    @abstractmethod
    def prepare(self, deployment: Deployment) -> Command:
        """Installs and writes whatever the server needs, and returns the command that starts it."""

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        name = deployment.model.name
        if transport is Transport.OPENAI:
            return Client(deployment.http_port, OpenAiEmbeddings())
        if transport is Transport.GRPC:
            return Client(deployment.grpc_port, OpenInferenceGrpc(name))
        return Client(deployment.http_port, OpenInferenceRest(name, binary=transport is Transport.BINARY))

    def require_ready(self, deployment: Deployment) -> None:  # noqa: B027
        """Raises RequestError while a server that has begun to answer is still loading other models."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return " ".join([self.name, *(f"{name}={getattr(self, name)}" for name in changed)])


@dataclass(frozen=True)
class Batchline(Server):
    """A setting left at None keeps Batchline's default."""

    max_batch_size: int | None = None
    max_delay_ms: int | None = None
    lanes: int | None = None
    threads: int | None = None
    device: str | None = None
    grace_seconds: int = 0

    def prepare(self, deployment: Deployment) -> Command:
        options = {"http_port": deployment.http_port, "grpc_port": deployment.grpc_port} | vars(self)
        flags = [
            f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None
        ]
        return Command([BATCHLINE, "serve", *self.model_paths(deployment), *flags])

    def model_paths(self, deployment: Deployment) -> list[Path]:
        return [deployment.model.path]

    def require_ready(self, deployment: Deployment) -> None:
        call_http(deployment.http_port, "GET", READINESS)


@dataclass(frozen=True)
class Running:
    server: Server
    deployment: Deployment
    process: psutil.Popen
    client: Client
    start_s: float
    """From launch to the first answer."""

    def successes(self, model_name: str | None = None) -> int:
        return int(self.statistics(model_name)["inference_stats"]["success"]["count"])

    def statistics(self, model_name: str | None = None) -> dict[str, Any]:
        """A model's entry in Triton's statistics extension; by default, the deployment's model."""
        query = Message(f"/v2/models/{model_name or self.deployment.model.name}/stats", {}, b"")
        entry: dict[str, Any] = orjson.loads(call_http(self.deployment.http_port, "GET", query))[
            "model_stats"
        ][0]
        return entry


@contextmanager
def serving(server: Server, model: Model, transport: Transport, core: int | None = None) -> Iterator[Running]:
    """Yields once the server has answered a request, and stops it on leaving."""
    first_request, _ = model.examples[0]
    WORKSPACE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=WORKSPACE) as folder:
        deployment = Deployment(model, transport, Path(folder), *free_ports())
        command = server.prepare(deployment).pinned_to(core)
        client = server.client(deployment, transport)
        message = client.dialect.encode(first_request)
        log = deployment.folder / "server.log"
        launched = time.monotonic()
        with command.running(log) as process:
            try:
                _retry(lambda: client.send(message), process)
                start_s = time.monotonic() - launched
                _retry(lambda: server.require_ready(deployment), process)
            except RequestError as error:
                raise BenchmarkError(f"{server} did not start: {error}\n{log.read_text()[-2000:]}") from error
            yield Running(server, deployment, process, client, start_s)
            if (status := process.poll()) is not None:
                raise BenchmarkError(f"{server} died with status {status}\n{log.read_text()[-2000:]}")


def _retry(request: Callable[[], object], process: psutil.Popen) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while True:
        try:
            request()
            return
        except RequestError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]
