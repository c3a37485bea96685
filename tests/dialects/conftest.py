from contextlib import closing

import pytest

from tests.dialects.models import repository
from tests.servers import Server


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return repository(tmp_path_factory.mktemp("dialects"))


@pytest.fixture(scope="session")
def server(models):
    """Callers may load and unload. No test's input may make it log a traceback."""
    with closing(Server(models, "--model-control-mode", "explicit")) as server:
        yield server
        assert "Traceback" not in server.log, server.log
