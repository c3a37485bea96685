"""`w1` with many connections, and spread over many models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path

from benchmarks.client import Client
from benchmarks.comparison import Effort, compare
from benchmarks.dialects import Message, OpenInferenceRest, Transport
from benchmarks.experiments.plain import AGAINST_PLAIN
from benchmarks.models import MLP, Model, Tensors
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment, Running

_CONNECTIONS = 1000
_NAMES = [f"mlp-{number}" for number in range(20)]


class _RequestForEach(Model):
    @cached_property
    def load_requests(self) -> list[Tensors]:
        return MLP.load_requests * len(_NAMES)


class _ToEachInTurn(OpenInferenceRest):
    _dialects = cycle([OpenInferenceRest(name) for name in _NAMES])

    def encode(self, request: Tensors) -> Message:
        return next(self._dialects).encode(request)


@dataclass(frozen=True)
class _WithCopies(Batchline):
    name = f"Batchline with {len(_NAMES)} models"

    def model_paths(self, deployment: Deployment) -> list[Path]:
        copies = [deployment.folder / f"{name}.onnx" for name in _NAMES]
        for copy in copies:
            copy.write_bytes(deployment.model.path.read_bytes())
        return copies

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _ToEachInTurn(deployment.model.name))


def run_connections(effort: Effort) -> Iterator[Report]:
    yield compare(replace(AGAINST_PLAIN, connections=_CONNECTIONS), effort)


def run_models(effort: Effort, connections: int = AGAINST_PLAIN.connections) -> Iterator[Report]:
    answered: list[int] = []

    def count(running: Running) -> None:
        answered.extend(map(running.successes, _NAMES))

    workload = replace(
        AGAINST_PLAIN, model=_RequestForEach(MLP.build, MLP.draw_request), connections=connections
    )
    report = compare(workload, effort, _WithCopies(), count)
    report.notes.append(f"Each model answered {min(answered):,} to {max(answered):,} requests.")
    if min(answered) < 0.9 * max(answered):
        report.faults.append("the requests were not spread evenly over the models")
    yield report


def run_busy_models(effort: Effort) -> Iterator[Report]:
    """Each model has as many callers as the lone one, and so can fill batches as large."""
    return run_models(effort, AGAINST_PLAIN.connections * len(_NAMES))
