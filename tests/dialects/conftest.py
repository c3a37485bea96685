import pytest

from tests.dialects.models import repository
from tests.servers import shared_servers


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return repository(tmp_path_factory.mktemp("dialects"))


@pytest.fixture(scope="session")
def servers(models):
    """Callers may load and unload. No test's input may make it log a traceback."""
    with shared_servers(models, "--model-control-mode", "explicit") as server_on:
        yield server_on


@pytest.fixture(scope="session")
def server(servers, grpc_transport):
    return servers(grpc_transport)
