from importlib.util import find_spec

import numpy as np
import pytest

from batchline_workers.devices import hardware, providers
from tests import graphs
from tests.workers.devices.machines import Machine


@pytest.fixture(autouse=True)
def _emulators():
    if not (find_spec("onnxruntime_qnn") and find_spec("onnxruntime_ep_webgpu")):
        pytest.skip("needs the qnn and webgpu extras")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One with no accelerator, until the test gives it some."""
    machine = Machine(tmp_path / "root")
    monkeypatch.setattr(hardware, "ROOT", machine.root)
    providers.survey.cache_clear()
    yield machine
    providers.survey.cache_clear()


@pytest.fixture
def linear(tmp_path):
    """A model with a free batch, which doubles its input; and an input."""
    np.save(tmp_path / "x.npy", np.ones((1, 4), np.float32))
    return graphs.save(tmp_path, graphs.linear(2 * np.eye(4, dtype=np.float32))), tmp_path / "x.npy"
