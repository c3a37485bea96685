"""What a config changes in a loaded model."""

import numpy as np
import pytest

import batchline
from batchline.models.loading import load_model
from batchline.repository.layout import find_model
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_workers.onnx.worker import OnnxWorker
from tests import graphs
from tests.repository.folders import onnx, triton_model


def load(tmp_path, config, graph=graphs.ECHO, **files):
    return batchline.load(triton_model(tmp_path, config, onnx(graph), **files), device="cpu")


def shapes(model):
    return {spec.name: spec.wire_shape for spec in model.signature.inputs + model.signature.outputs}


def test_callers_see_only_the_configs_outputs_and_sizes(tmp_path):
    config = "max_batch_size: 2 input { name: 'x' data_type: TYPE_FP32 dims: 3 } output { name: 'y2' }"
    with load(tmp_path, config) as model:
        assert shapes(model) == {"x": [-1, 3], "y2": [-1, -1]}
        reply = model.infer({"x": np.ones((5, 3), np.float32)})
        assert {name: each.tolist() for name, each in reply.outputs.items()} == {"y2": [[2, 2, 2]] * 5}
        with pytest.raises(InvalidInputError, match="expected shape"):
            model.infer({"x": [[1, 2]]})


def test_a_reshape_applies_both_ways_and_keeps_batching(tmp_path):
    config = """max_batch_size: 4
        input { name: "ids" dims: 1 reshape {} } output { name: "y" dims: [1, 1] reshape { shape: [] } }"""
    with load(tmp_path, config, graphs.LOOKUP) as model:
        assert shapes(model) == {"ids": [-1, 1], "y": [-1, 1, 1]}
        assert model.verdict.independent
        assert model.infer({"ids": [[3], [0]]})["y"].tolist() == [[[13]], [[10]]]


def test_a_reshape_that_hides_the_rows_stops_batching(tmp_path):
    config = """input { name: "x" dims: -1 reshape { shape: [1, -1] } }
        output { name: "y2" dims: -1 reshape { shape: [1, -1] } }"""
    with load(tmp_path, config) as model:
        assert str(model.verdict) == "requests run alone: its config reshapes 'x' with no batch axis"
        assert model.infer({"x": [1, 2, 3]})["y2"].tolist() == [2, 4, 6]


def test_a_scalar_is_one_element(tmp_path):
    config = "input { name: 'x' dims: 1 } output { name: 'y' dims: 1 }"
    with load(tmp_path, config, "scalar (float x) => (float y) { y = Neg(x) }") as model:
        assert model.infer({"x": [2]})["y"].tolist() == [-2]


def test_a_fixed_batch_takes_any_rows_and_any_warm_up(tmp_path):
    config = """max_batch_size: 8 input { name: "x" dims: 3 } model_warmup {
        batch_size: 8 inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 random_data: true } } }"""
    with load(tmp_path, config, graphs.FIXED) as model:
        assert model.infer({"x": [[1, 2, 3]]})["y"].tolist() == [[-1, -2, -3]]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("input { name: 'z' }", r"lists the input 'z', but the model has only \['a', 'b'\]"),
        ("output { name: 'y' data_type: TYPE_INT64 }", "output 'y' as INT64, but the model has FP32"),
        ("input { name: 'b' dims: [-1, 3] }", r"input 'b' as \[-1, 3\], but the model has \[rows, 2\]"),
        (
            "max_batch_size: 4 input { name: 'a' dims: [-1, 2] }",
            "input 'a' .*max_batch_size adds the first axis",
        ),
    ],
)
def test_a_config_that_contradicts_the_model_names_the_tensor(tmp_path, config, words):
    with pytest.raises(SetupError, match=words):
        load(tmp_path, config, graphs.PAIR)


WARM_UP = """max_batch_size: 4 model_warmup { batch_size: 3 count: 2
    inputs { key: "ids" value { data_type: TYPE_INT64 input_data_file: "row" } } }"""


def test_warm_ups_run_before_the_load_returns(tmp_path, monkeypatch):
    batches, run = [], OnnxWorker.run
    monkeypatch.setattr(OnnxWorker, "run", lambda self, batch: batches.append(batch) or run(self, batch))
    folder = triton_model(tmp_path, WARM_UP, onnx(graphs.LOOKUP), **{"warmup/row": np.int64(2).tobytes()})
    loaded = load_model(find_model(folder, {"device": "cpu"}), cores=1)
    loaded.worker.close()
    assert [batch.inputs["ids"].tolist() for batch in batches[-2:]] == [[2, 2, 2]] * 2
    assert type(loaded.worker) is OnnxWorker


def test_a_failed_warm_up_fails_the_load(tmp_path):
    with pytest.raises(SetupError, match="model_warmup failed: the model refused the input"):
        load(tmp_path, WARM_UP, graphs.LOOKUP, **{"warmup/row": np.int64(99).tobytes()})
