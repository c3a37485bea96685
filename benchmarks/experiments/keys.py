"""What checking a key costs, on the workload where the server's own work is all there is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.client import Client
from benchmarks.comparison import Effort, compare
from benchmarks.dialects import Message, OpenInferenceRest, Transport
from benchmarks.models import Tensors
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment
from benchmarks.workloads import WORKLOADS

_KEY = "0123456789abcdef" * 4


class _SendsKey(OpenInferenceRest):
    def encode(self, request: Tensors) -> Message:
        message = super().encode(request)
        return replace(message, headers=message.headers | {"Authorization": f"Bearer {_KEY}"})


@dataclass(frozen=True)
class _WithKey(Batchline):
    api_key: str = _KEY

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _SendsKey(deployment.model.name))


def run(effort: Effort) -> Iterator[Report]:
    yield compare(replace(WORKLOADS["w1"], rivals={"with no key": [Batchline()]}), effort, _WithKey())
