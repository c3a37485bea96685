"""What a profile says, on each kind of model and device."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import batchline
from batchline_workers.onnx.profiling.accelerated import IsolatedSession
from tests import graphs
from tests.workers.xmodel.networks import filled, folder_with, two_of_everything

DENSE = 'dense, "first"\x1b[2J'
IMAGES = np.random.default_rng(1).random((2, 16, 8, 8), np.float32)
LOOP = """repeat (float[rows, 2] x) => (float[rows, 2] y) <int64 turns = {5}, bool go = {1}> {
    [first] start = Neg(x)
    [again] y = Loop(turns, go, start) <body = body (int64 i, bool on, float[] v) => (bool off, float[] w) {
        off = Identity(on)
        w = Add(v, v)
    }>
}"""
needs_qnn = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs QNN's emulator")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def by_name(profile):
    return {layer.name: layer for layer in profile.layers}


def test_fused_kernels_keep_the_users_names_and_count_their_weights(tmp_path, network, scratch):
    with batchline.load(graphs.save(tmp_path, network)) as model:
        plain, reply = model.infer({"x": IMAGES}), model.infer({"x": IMAGES}, profile=True)
    graphs.assert_identical(reply["y"], plain["y"])
    assert plain.profile is None
    layers = [layer for layer in reply.profile.layers if not layer.op.startswith("Reorder")]
    assert [layer.name for layer in layers] == ["conv", "odd", "Flatten_3", DENSE]
    assert (layers[0].bytes_read, layers[0].bytes_written) == (IMAGES.nbytes + 4 * 16 * 16 * 9, 4 * 2 * 576)
    assert layers[-1].bytes_read == 4 * (2 * 576 + 576 * 10 + 10)
    totals = reply.profile.totals
    assert (totals.input_bytes, totals.output_bytes, totals.cycles) == (IMAGES.nbytes, 80, None)
    assert totals.time_us > 0
    assert not list(scratch.iterdir())


def test_a_loop_is_one_layer(tmp_path):
    with batchline.load(graphs.save(tmp_path, LOOP)) as model:
        reply = model.infer({"x": [[1.0, 2.0]]}, profile=True)
    assert reply["y"].tolist() == [[-32, -64]]
    assert [layer.name for layer in reply.profile.layers] == ["first", "again"]


@pytest.mark.parametrize(("rows", "batches"), [(1, 1), (9, 3)])
def test_a_fixed_batch_is_still_filled_and_split(tmp_path, rows, batches):
    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    with batchline.load(graphs.save(tmp_path, graphs.FIXED)) as model:
        reply = model.infer({"x": x}, profile=True)
    graphs.assert_identical(reply["y"], -x)
    assert reply.profile.notes == (f"The model runs 4 rows at a time. This is batch 1 of {batches}.",)


@pytest.mark.parametrize("changed", ["linear.onnx", "weights"])
def test_a_changed_file_is_not_profiled(tmp_path, changed):
    path = tmp_path / "linear.onnx"
    saved = graphs.linear(np.eye(32, dtype=np.float32))
    onnx.save(saved, path, save_as_external_data=True, location="weights")
    x = np.ones((1, 32), np.float32)
    with batchline.load(path) as model:
        assert model.infer({"x": x}, profile=True).profile.totals.bytes_read == 4 * 33 * 32
        (tmp_path / "new").write_bytes(bytes((tmp_path / changed).stat().st_size))
        (tmp_path / "new").replace(tmp_path / changed)
        with pytest.raises(batchline.ModelError, match=f"{changed} has changed since it was loaded"):
            model.infer({"x": x}, profile=True)
        graphs.assert_identical(model.infer({"x": x})["y"], x)


@needs_qnn
def test_qnn_gives_cycles_from_a_twin_that_then_goes(tmp_path, network, scratch, monkeypatch):
    path = graphs.save(tmp_path, network)
    with batchline.load(path, device="qnn", fallback="cpu") as model:
        path.write_bytes(b"no longer the model")
        children, files = psutil.Process().children(), set(scratch.rglob("*"))
        reply = model.infer({"x": IMAGES}, profile=True)
        assert (psutil.Process().children(), set(scratch.rglob("*"))) == (children, files)
        graphs.assert_identical(reply["y"], model.infer({"x": IMAGES})["y"])

        profile, layers = reply.profile, by_name(reply.profile)
        assert (profile.device, profile.emulated) == ("qnn", True)
        assert [layers[name].device for name in ("conv", "odd", DENSE)] == ["qnn", "cpu", "qnn"]
        assert layers[DENSE].cycles > 0
        assert layers[DENSE].time_estimated
        assert layers[DENSE].bytes_read == 4 * (576 + 576 * 10 + 10)
        assert layers["odd"].cycles is None
        assert "call 1 of 2, on [1, 16, 8, 8]" in profile.notes[-1]

        def no_room(*_):
            raise batchline.SetupError("the device has no room for another session")

        monkeypatch.setattr(IsolatedSession, "profile", no_room)
        with pytest.raises(batchline.ModelError, match="can't be profiled"):
            model.infer({"x": IMAGES}, profile=True)
        assert model.placement.fallback.count == 0
        assert model.infer({"x": IMAGES}).device == "qnn"


@pytest.mark.parametrize("device", ["cpu", "dpu"])
def test_an_xmodel_has_its_own_ops(tmp_path, monkeypatch, device):
    stand_in = Path(__file__).parents[1] / "workers/xmodel/stand_in"
    monkeypatch.syspath_prepend(stand_in)
    monkeypatch.setenv("PYTHONPATH", os.fspath(stand_in))
    folder = folder_with(tmp_path, two_of_everything(), "def gain(x, factor): return x * factor", Gain="gain")
    with batchline.load(folder, device=device) as model:
        reply = model.infer({"a": filled(1, -2, 0), "b": filled(5, 6, 7)}, profile=True)
    assert reply["second"].tolist() == filled(-3, 6, 0).tolist()
    layers = reply.profile.layers
    softmax = next(layer for layer in layers if layer.op == "softmax")
    assert (softmax.name, softmax.device, softmax.bytes_written) == (
        "shares/op",
        "cpu",
        filled(0, 0, 0).nbytes,
    )
    assert softmax.time_us > 0
    assert [layer.device for layer in layers if layer.op == "Gain"] == ["cpu"]
    heavy = [(layer.op, layer.device) for layer in layers if layer.op in ("conv2d-fix", "subgraph")]
    assert heavy == ([("subgraph", "dpu")] * 2 if device == "dpu" else [("conv2d-fix", "cpu")] * 3)
