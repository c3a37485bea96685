"""Dynamic shapes on a device that needs fixed ones: QNN's emulator."""

import numpy as np
import pytest

import batchline
from batchline_workers.onnx.accelerated import rungs
from tests import graphs
from tests.servers import wait_until
from tests.workers.accelerated.networks import POSITIONS, VOCABULARY, assert_near, attention, dense, text

CENTRED = """centred (float[rows, width] x) => (float[rows, width] y) <int64[1] axes = {1}> {
    mean = ReduceMean(x, axes)
    y = Sub(x, mean)
}"""


def ready_shapes(model, name):
    return {rung.inputs[name] for rung in model.placement.shapes if rung.state == "ready"}


def rows_of(*shape):
    return {"x": np.random.default_rng(shape).normal(size=shape).astype(np.float32)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    with batchline.load(graphs.save(tmp_path_factory.mktemp("encoder"), attention()), device="qnn") as model:
        yield model


@pytest.mark.parametrize(("length", "rows"), [(1, 1), (16, 1), (17, 3), (129, 1), (POSITIONS, 2)])
def test_any_length_is_answered_by_the_device(encoder, length, rows):
    reply = encoder.infer(text(length, rows))
    assert reply.device == "qnn"
    assert_near(reply["y"], attention(), text(length, rows))


def test_the_ladder_ends_at_the_models_own_limit(encoder):
    wait_until(lambda: {(1, 16), (1, 128), (1, POSITIONS)} <= ready_shapes(encoder, "ids"))
    assert encoder.placement.offload > 0.95
    before = encoder.placement.shapes
    with pytest.raises(batchline.InvalidInputError):
        encoder.infer(text(POSITIONS + 1))
    assert len(encoder.placement.shapes) == len(before)


def test_a_mask_that_cannot_hide_padding_is_not_padded(encoder):
    inputs = text(5) | {"mask": np.zeros((1, 5), np.int64)}
    assert encoder.infer(inputs).device == "qnn"
    assert (1, 5) in ready_shapes(encoder, "ids")


@pytest.mark.parametrize("token", [VOCABULARY, -1, 2**32])
def test_a_token_outside_the_table_is_refused(encoder, token):
    with pytest.raises(batchline.InvalidInputError, match=f"from 0 to {VOCABULARY - 1}, got {token}"):
        encoder.infer({"ids": [[1, token]], "mask": [[1, 1]]})


def test_more_rows_are_compiled_on_demand_and_change_no_answer(tmp_path):
    with batchline.load(graphs.save(tmp_path, dense()), device="qnn", max_batch_size=8) as model:
        assert ready_shapes(model, "x") == {(1, 4)}
        wait_until(lambda: model.infer(rows_of(7, 4)) and (4, 4) in ready_shapes(model, "x"))
        for rows in (1, 2, 3, 4, 5, 7, 21):
            assert_near(model.infer(rows_of(rows, 4))["z"], dense(), rows_of(rows, 4), "z")
        assert ready_shapes(model, "x") == {(1, 4), (4, 4)}


def test_a_fixed_batch_takes_any_number_of_rows(tmp_path):
    with batchline.load(graphs.save(tmp_path, dense(rows=3)), device="qnn") as model:
        assert_near(model.infer(rows_of(7, 4))["y"], dense(), rows_of(7, 4))
        assert ready_shapes(model, "x") == {(3, 4)}


def test_what_cannot_be_padded_gets_a_rung_of_its_own_within_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(rungs, "MAX_RUNGS", 2)
    with batchline.load(graphs.save(tmp_path, CENTRED), device="qnn") as model:
        for width in (5, 6):
            reply = model.infer(rows_of(2, width))
            assert reply.device == "qnn"
            assert_near(reply["y"], graphs.parse(CENTRED), rows_of(2, width))
        assert ready_shapes(model, "x") == {(1, 8), (1, 6)}


def test_with_a_fallback_the_cpu_answers_until_the_rung_is_there_and_says_so(tmp_path):
    with batchline.load(graphs.save(tmp_path, CENTRED), device="qnn", fallback="cpu") as model:
        assert model.infer(rows_of(1, 5)).device == "cpu"
        state = model.placement.fallback
        assert (state.active, state.count, state.uncompiled_batches) == (False, 0, 1)
        assert model.infer(rows_of(1, 8)).device == "qnn"
        wait_until(lambda: model.infer(rows_of(1, 5)).device == "qnn")


def test_a_sample_sets_the_first_shape(tmp_path):
    graphs.save(tmp_path, CENTRED, "model")
    np.savez(tmp_path / "real.npz", **rows_of(1, 11))
    (tmp_path / "model.toml").write_text('device = "qnn"\nsample = "real.npz"')
    with batchline.load(tmp_path) as model:
        assert ready_shapes(model, "x") == {(1, 11)}
    np.savez(tmp_path / "real.npz", x=np.ones(3, np.float32))
    with pytest.raises(batchline.SetupError, match=r"--sample.*rank 2"):
        batchline.load(tmp_path)


def test_a_device_that_takes_nothing_is_not_credited_with_the_reply(tmp_path):
    path = graphs.save(tmp_path, "odd (float[rows, 3, 3] x) => (float[rows] y) { y = Det(x) }")
    with batchline.load(path, device="qnn", min_offload=0) as model:
        assert (model.placement.offload, model.infer(rows_of(2, 3, 3)).device) == (0, "cpu")


def test_an_empty_input_is_answered_without_compiling(tmp_path):
    with batchline.load(graphs.save(tmp_path, dense()), device="qnn") as model:
        reply = model.infer(rows_of(0, 4), ["z"])
        assert (reply.device, list(reply.outputs), reply["z"].shape) == ("cpu", ["z"], (0, 4))
        assert len(model.placement.shapes) == 1
        with pytest.raises(batchline.ModelError, match="nothing ran on the device"):
            model.infer(rows_of(0, 4), profile=True)


def test_an_integer_that_the_device_would_cut_short_is_refused(tmp_path):
    path = graphs.save(tmp_path, "twice (int64[rows, 1] x) => (int64[rows, 1] y) { y = Add(x, x) }")
    with batchline.load(path, device="qnn") as model:
        assert model.infer({"x": [[-(2**29)]]})["y"].tolist() == [[-(2**30)]]
        with pytest.raises(batchline.InvalidInputError, match=f"qnn can hold.* got {2**33 + 5}"):
            model.infer({"x": [[2**33 + 5]]})
