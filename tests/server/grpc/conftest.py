from contextlib import ExitStack, closing

import pytest

from tests import graphs
from tests.server.grpc.peer import Peer
from tests.servers import shared_servers


@pytest.fixture(scope="session")
def impatient(tmp_path_factory):
    """Takes messages of 1 MB and 6 MB of uploads, and soon gives up on a stalled or silent caller."""
    model = graphs.save(tmp_path_factory.mktemp("impatient"), graphs.ECHO)
    sizes = "--max-request-bytes", 1_000_000, "--max-upload-bytes", 6_000_000
    with shared_servers(model, *sizes, "--stall-seconds", 0.7, "--keep-alive-seconds", 1) as server_on:
        yield server_on("ngh2")


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server, **options: stack.enter_context(closing(Peer(server.grpc_port, **options)))
