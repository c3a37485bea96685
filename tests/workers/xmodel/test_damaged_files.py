"""A damaged xmodel loads, or is refused in one line."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

from batchline_protos.errors import SetupError
from batchline_protos.messages import Batch
from batchline_workers.worker import WorkerOptions, loaded
from batchline_workers.xmodel.worker import XmodelWorker
from tests.memory import capped_growth
from tests.workers.xmodel import mutations, networks


def load(path):
    worker = XmodelWorker(path, WorkerOptions(device="cpu"))
    worker.describe()
    return loaded(worker)


@pytest.mark.parametrize("build", mutations.ORIGINALS)
def test_the_originals_run_even_on_no_rows(tmp_path, build):
    worker, facts = load(build().save(tmp_path / "model.xmodel"))
    outputs = worker.run(Batch({"x": facts.sample["x"][:0]}, ["y"])).outputs
    assert outputs["y"].shape == (0, *facts.signature.outputs_by_name["y"].shape[1:])


@pytest.mark.parametrize("examples", [150, pytest.param(1500, marks=pytest.mark.full)])
def test_changed_fields_and_bytes(tmp_path, examples):
    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(mutations.changed_fields() | mutations.changed_bytes())
    def check(content):
        path.write_bytes(content)
        try:
            load(path).worker.close()
        except SetupError as refusal:
            refusals.append(str(refusal))
            assert refusals[-1].isprintable()
            assert "allocat" not in refusals[-1]

    path, refusals = tmp_path / "model.xmodel", []
    with capped_growth():
        check()
    assert 0 < len(refusals) < examples


def test_an_infinite_kernel(tmp_path):
    model = mutations.ORIGINALS[1]()
    next(node for node in model.nodes if node.type == "pool-fix").attributes["kernel"] = [np.inf]
    with pytest.raises(SetupError, match=r"has kernel = \[inf\]"):
        load(model.save(tmp_path / "model.xmodel"))


def test_an_output_is_scaled_by_its_own_ops_fix_point(tmp_path):
    model = networks.copying()
    model.nodes[-1].attributes["fix_point"] = 4
    worker, facts = load(model.save(tmp_path / "model.xmodel"))
    outputs = worker.run(Batch({"x": networks.filled(100, dtype=np.int8)}, ["y"])).outputs
    assert (facts.signature.outputs[0].fix_point, outputs["y"].max()) == (4, 100)
