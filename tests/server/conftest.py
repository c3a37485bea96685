import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest
from tritonclient.grpc import service_pb2_grpc

from batchline_protos.datatypes import DTYPES
from tests import graphs
from tests.servers import Server, shared_servers, wait_until


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Every kind of model, with default options. No test's input may make it log a traceback."""
    folder = tmp_path_factory.mktemp("models")
    models = [graphs.ECHO, graphs.SUM0, graphs.PAIR, graphs.IMAGE, graphs.LOOKUP, graphs.BOXES]
    paths = [graphs.save(folder, model) for model in [*models, *map(graphs.identity, DTYPES)]]
    for name in ("parrot", "blob"):
        paths.append(folder / f"{name}.{name}")
        paths[-1].touch()
    with shared_servers(*paths) as server_on:
        yield server_on


@pytest.fixture(scope="session")
def server(servers, grpc_transport):
    return servers(grpc_transport)


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture
def serve(tmp_path, grpc_transport):
    """Starts a server of the test's own. A model is ONNX text, or the name of a scripted worker."""

    def start(model, *flags, **options):
        if model.isidentifier():
            path = tmp_path / f"{model}.{model}"
            path.touch()
        else:
            path = graphs.save(tmp_path, model)
        options.setdefault("BATCHLINE_GRPC_TRANSPORT", grpc_transport)
        return stack.enter_context(closing(Server(path, *flags, **options)))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def pool():
    executor = ThreadPoolExecutor(32)
    yield executor
    executor.shutdown(wait=False)


class Gate:
    """Holds the `gated` worker's batches, and tells what reached it."""

    def __init__(self, folder):
        self._closed, self._journal = folder / "closed", folder / "gated.gated"
        self._closed.touch()

    def open(self):
        self._closed.unlink()

    @property
    def batches(self):
        return [json.loads(line) for line in self._journal.read_text().split("\n")[:-1]]

    def wait_for_a_batch(self):
        wait_until(lambda: self.batches)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)
