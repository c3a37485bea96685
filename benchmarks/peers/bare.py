"""ONNX Runtime in a plain process that feeds itself: what a server could reach if serving cost nothing."""

import io
import json
import sys
from dataclasses import dataclass

import numpy as np

from benchmarks import HOST
from benchmarks.client import Client, call_http
from benchmarks.dialects import Message, Transport
from benchmarks.load import Measurement
from benchmarks.models import Tensors
from benchmarks.peers.peer import HANDLERS, Peer
from benchmarks.processes import Command
from benchmarks.servers import Deployment, Running


class _Arrays:
    def encode(self, request: Tensors) -> Message:
        file = io.BytesIO()
        np.savez(file, **request)
        return Message("/answer", {}, file.getvalue())

    def decode(self, reply: bytes) -> np.ndarray:
        return np.load(io.BytesIO(reply))


@dataclass(frozen=True)
class BareEngine(Peer):
    """Its `workers` are threads that call one session. It runs in the benchmark's own environment."""

    pad: bool = True
    window: int = 1
    """How many requests it may sort by length: as many as a server would have waiting."""

    def prepare(self, deployment: Deployment) -> Command:
        files = []
        for place, request in enumerate(deployment.model.load_requests):
            files.append(deployment.folder / f"{place}.npz")
            np.savez(files[-1], **request)
        words = [sys.executable, HANDLERS / "bare_engine.py", HOST, deployment.http_port, *files]
        return Command(words, self.handler_variables(deployment))

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _Arrays())


class OwnLoad:
    """Stands in for a load generator. Its latencies are those of a batch, since nothing queues."""

    def __init__(self, running: Running) -> None:
        self._port = running.deployment.http_port

    def run(self, seconds: int) -> Measurement:
        order = Message("/run", {}, str(seconds).encode())
        return Measurement(**json.loads(call_http(self._port, "POST", order, extra_s=seconds)), errors=0)

    def drain(self) -> None:
        """A run returns only when its last batch has ended."""
