"""One real server with a model of every kind that has a format of its own."""

from contextlib import closing

import pytest

from batchline_protos.datatypes import DTYPES
from tests import graphs
from tests.servers import Server
from tests.tasks import pictures
from tests.text import folders


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for datatype in DTYPES:
        pictures.model_folder(root / datatype, graphs.identity(datatype), {})
    pictures.model_folder(root / "colours", pictures.COLOURS, {"model.toml": pictures.PLAIN})
    folders.write(root / "words", folders.PLAIN | folders.SENTENCE)
    with closing(Server(root, "--device", "cpu", "--compress-replies")) as server:
        yield server
        assert server.call("/v2/health/ready").status == 200
        assert "Traceback" not in server.log, server.log
