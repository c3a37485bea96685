"""Which rungs are compiled, with workers that stand in for a device's."""

import threading
from contextlib import closing, suppress
from pathlib import Path

from batchline_protos.errors import SetupError
from batchline_workers.onnx.accelerated import rungs
from batchline_workers.worker import Worker, WorkerOptions
from tests.servers import wait_until


def test_one_idle_rung_makes_room_for_one_wish(monkeypatch):
    monkeypatch.setattr(rungs, "MAX_RUNGS", 3)
    monkeypatch.setattr(rungs, "_IDLE_SECONDS", 0)
    compiling, finish = threading.Event(), threading.Event()

    def new_worker(shapes):
        if shapes["x"] == (3,):
            compiling.set()
            finish.wait()
        return Worker(Path("model"), WorkerOptions())

    with closing(rungs.Rungs("model", new_worker)) as ladder:
        ladder.start({"x": (1,)})
        for size in (2, 3):
            ladder.wish({"x": (size,)}, 1)
        wait_until(compiling.is_set)
        for size in range(4, 100):
            ladder.wish({"x": (size,)}, 1)
        queued = [rung.inputs["x"] for rung in ladder.report() if rung.state == "compiling"]
        finish.set()
    assert queued == [(3,), (4,)]


def test_a_failed_compile_is_tried_again_however_often_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(rungs, "_REFUSAL_SECONDS", 0.5)
    failures = [None, SetupError("the device is busy"), None]

    def new_worker(shapes):
        if failure := failures.pop():
            raise failure
        return Worker(Path("model"), WorkerOptions())

    def serves():
        with suppress(SetupError), ladder.use({"x": (2,)}):
            return True
        return False

    with closing(rungs.Rungs("model", new_worker)) as ladder:
        ladder.start({"x": (1,)})
        assert not serves()
        wait_until(serves)
