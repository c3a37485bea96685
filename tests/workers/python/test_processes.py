import os
import sys
from contextlib import closing

import numpy as np
import pytest

from batchline_protos.errors import ModelError, SetupError
from tests.servers import ROOT, Server, tensor, wait_until
from tests.workers.python.harness import BATCHED, CONFIG, SCRIPTED, value_of

WAITS_FOR_GATE = f"""{SCRIPTED}
while os.path.exists(__file__ + ".gate"):
    time.sleep(0.005)
"""
REUSES_ITS_ARRAYS = """
import numpy as np
from batchline import TensorSpec, Worker

class Reuser(Worker):
    inputs = (TensorSpec("x", "FP32", [-1]),)
    outputs = (TensorSpec("y", "FP32", [-1]),)
    kept = np.zeros(100_000, np.float32)

    def infer(self, inputs):
        inputs["x"] *= 2
        self.kept[: len(inputs["x"])] = inputs["x"]
        return {"y": self.kept[: len(inputs["x"])]}
"""


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_worker_may_change_its_inputs_and_reuse_its_outputs(load, size):
    model = load(REUSES_ITS_ARRAYS, {}).model
    sent = [np.full(size, value, np.float32) for value in range(8)]
    replies = [future.result() for future in [model.submit({"x": x}) for x in sent]]
    assert [set(reply["y"]) for reply in replies] == [{2 * value} for value in range(8)]
    assert [set(x) for x in sent] == [{value} for value in range(8)]


def test_a_folder_with_a_worker_is_served():
    with closing(Server(ROOT / "examples/word-count")) as server:
        assert server.infer("word-count", tensor(["a b c", ""], "text", "BYTES")).data == [3, 0]
    assert os.listdir(ROOT / "examples/word-count") == ["model.py"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from batchline import Worker", "it defines no model"),
        (
            "from batchline import Worker\nclass A(Worker): ...\nclass B(Worker): ...",
            r"several workers \(A, B\)",
        ),
        ("\nimport absent", r"No module named 'absent' \(model.py, line 2\)$"),
        ("def", r"SyntaxError: invalid syntax \(model.py, line 1\)$"),
    ],
)
def test_a_file_that_is_no_model_is_refused(load, source, message):
    with pytest.raises(SetupError, match=message):
        load(source, {})


@pytest.mark.parametrize("config", [CONFIG, BATCHED], ids=["alone", "batched"])
def test_an_exit_fails_its_request_at_once_and_the_model_comes_back(load, config):
    toy = load(WAITS_FOR_GATE, config)
    assert toy.loaded.worker.is_ready()
    (gate := toy.file.with_name("model.py.gate")).touch()
    with pytest.raises(ModelError, match="exited with status 3"):
        toy.submit("os._exit(3)").result(10)
    assert not toy.loaded.worker.is_ready()
    gate.unlink()
    wait_until(toy.loaded.worker.is_ready)
    assert toy.value("1") == 1


def test_a_hang_names_the_limit(load):
    toy = load(run_timeout_seconds=0.5)
    with pytest.raises(ModelError, match=r"exceeded --run-timeout-seconds \(0.5\)"):
        toy.value("time.sleep(60)")
    assert toy.value("1") == 1


def test_asking_for_readiness_restarts_a_model_that_was_left_down(load):
    toy = load()
    for _ in range(5):
        with pytest.raises(ModelError):
            toy.value("os._exit(3)")
    assert wait_until(toy.loaded.worker.is_ready)


def test_a_restart_runs_the_code_that_was_loaded(load, tmp_path, caplog):
    (tmp_path / "1").mkdir()
    files = [
        tmp_path / "shared.py",
        tmp_path / "1/beside.py",
        tmp_path / "1/relative.py",
        tmp_path / "late.py",
    ]
    for file in files:
        file.write_text("age = 'old'")
    toy = load(f"{SCRIPTED}\nimport shared, beside\nfrom . import relative")
    for file in [*files, toy.file]:
        file.write_text("age = 'new'")
    with pytest.raises(ModelError):
        toy.value("os._exit(3)")

    assert toy.value("[shared.age, beside.age, relative.age, __import__('late').age]") == ["old"] * 3 + [
        "new"
    ]
    wait_until(lambda: "late.py has changed since the model was loaded" in caplog.text)
    assert not list(tmp_path.rglob("__pycache__"))
    assert "beside" not in sys.modules


def test_each_lane_is_a_process(load, tmp_path):
    toy = load(lanes=2)
    (gate := tmp_path / "gate").touch()
    who = "[os.getpid(), self.args['model_instance_name']]"
    waiting = toy.submit(
        f"any(iter(lambda: not os.path.exists({str(gate)!r}) or time.sleep(0.005), 0)) and {who}"
    )
    other_pid, other_name = toy.value(who)
    gate.unlink()
    pid, name = value_of(waiting)
    assert len({pid, other_pid, os.getpid()}) == 3
    assert {name, other_name} == {"toy_0", "toy_1"}
