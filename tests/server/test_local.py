"""`batchline.load`, and the model folders that every command shares with it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchline
from batchline import BatchlineError, InvalidInputError, SetupError
from tests import graphs
from tests.servers import wait_until


def test_threads_get_their_own_answers(tmp_path):
    threads = threading.active_count()
    with batchline.load(graphs.save(tmp_path, graphs.ECHO)) as model, ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(lambda n: model.infer({"x": [[n] * (1 + n % 3)]}, ["y2"]), range(500)))
    assert [reply.outputs["y2"].tolist() for reply in replies] == [
        [[2 * n] * (1 + n % 3)] for n in range(500)
    ]
    assert {(reply.device, *reply.outputs) for reply in replies} == {("cpu", "y2")}
    wait_until(lambda: threading.active_count() <= threads)


@pytest.mark.parametrize(
    ("x", "mention"),
    [
        (np.ones((1, 1)), "got FP64"),
        ([[1], [2, 3]], "ragged"),
        ([[None]], "null"),
        (np.ones((1, 1), complex), "complex"),
    ],
)
def test_inputs_are_checked_as_the_server_checks_them(tmp_path, x, mention):
    with (
        batchline.load(graphs.save(tmp_path, graphs.ECHO)) as model,
        pytest.raises(InvalidInputError, match=mention),
    ):
        model.infer({"x": x})


def test_closing_answers_what_still_waits(tmp_path):
    model = batchline.load(graphs.save(tmp_path, graphs.ECHO), max_delay_ms=60_000)
    waiting, cancelled = model.submit({"x": [[1]]}), model.submit({"x": [[2]]})
    assert cancelled.cancel()
    model.close()
    with pytest.raises(BatchlineError, match="stopping"):
        waiting.result()
    with pytest.raises(BatchlineError, match="closed"):
        model.infer({"x": [[1]]})


def test_only_one_option_overrides_the_verdict(tmp_path):
    path = graphs.save(tmp_path, "g (float[rows, 1] x) => (float[rows, 1] y) { y = Softmax<axis = 0>(x) }")

    def answers(**options):
        with batchline.load(path, max_batch_size=2, max_delay_ms=60_000, **options) as model:
            return [call.result()["y"].item() for call in [model.submit({"x": [[1]]}) for _ in range(2)]]

    assert answers() == [1, 1]
    assert answers(assume_independent_rows=True) == [0.5, 0.5]


@pytest.mark.parametrize(
    "settings", [b'file = "pair.onnx"\n', b'\xef\xbb\xbf\r\n# mine\r\nfile = "pair.onnx"\r\n\r\n']
)
def test_a_folder_names_its_model_and_may_choose_its_file(tmp_path, settings):
    graphs.save(tmp_path, graphs.PAIR)
    graphs.save(tmp_path, graphs.ECHO).rename(tmp_path / "Model.ONNX")
    with batchline.load(tmp_path) as model:
        assert (model.name, model.signature.inputs[0].name) == (tmp_path.name, "x")
    (tmp_path / "Model.toml").write_bytes(settings)
    with batchline.load(tmp_path) as model:
        assert model.signature.inputs[0].name == "a"


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ("Max-Batch-Size = 8", "did you mean 'max_batch_size'"),
        ("max_batch_size = '8'", "max_batch_size can't be '8'"),
        ("[image]\nscael = 1", "'image.scael'; did you mean 'scale'"),
        ("[[steps]]\nmodle = 'a'", "'steps.modle'; did you mean 'model'"),
        ("[text]\nmax_batch_size = 8", "move it above the first"),
        ("[text]\npooling = 'average'", "text.pooling can't be 'average'; expected one of cls, "),
        ("[image]\nmean = [1, 'a']", r"image.mean can't be \[1, 'a'\]"),
        ("max_batch_size: 8", "line 1"),
        ("file = 'other.onnx'", "other.onnx: no such file"),
    ],
)
def test_a_mistake_in_model_toml_is_named(tmp_path, settings, mention):
    graphs.save(tmp_path, graphs.ECHO)
    (tmp_path / "model.toml").write_text(settings)
    with pytest.raises(SetupError, match=mention):
        batchline.load(tmp_path)
