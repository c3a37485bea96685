from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.servers import Server, batchline

collect_ignore = ["faulty"]


@pytest.fixture
def faults(tmp_path):
    """Touch a file in this folder to make the device misbehave."""
    (tmp_path / "faults").mkdir()
    return tmp_path / "faults"


@pytest.fixture
def variables(tmp_path, faults):
    return {
        "PYTHONPATH": str(Path(__file__).with_name("faulty")),
        "FAULTS": str(faults),
        "BATCHLINE_CACHE_DIR": str(tmp_path / "cache"),
    }


@pytest.fixture
def serve(variables):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Server(*arguments, **variables)))


@pytest.fixture
def command(variables):
    return lambda *arguments: batchline(*arguments, **variables)
