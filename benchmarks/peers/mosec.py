"""mosec: a Rust front end that batches for Python worker processes."""

from dataclasses import dataclass

from benchmarks import HOST
from benchmarks.client import Client
from benchmarks.dialects import MosecRest, Transport
from benchmarks.peers.peer import HANDLERS, Peer
from benchmarks.processes import Command
from benchmarks.servers import Deployment


@dataclass(frozen=True)
class Mosec(Peer):
    """It has no gRPC, and waits whole milliseconds for a batch, at least one."""

    requirements = ("mosec==0.9.8", "orjson", "pysimdjson")

    def prepare(self, deployment: Deployment) -> Command:
        words = [
            self.environment() / "bin" / "python",
            HANDLERS / "mosec_worker.py",
            f"--address={HOST}",
            f"--port={deployment.http_port}",
            "--log-level=error",
        ]
        return Command(words, self.handler_variables(deployment))

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, MosecRest(binary=transport is Transport.BINARY))
