"""The fallback wrapper, with workers that stand in for the device and the CPU."""

import threading
from pathlib import Path

from batchline_protos.errors import SetupError
from batchline_workers import fallback
from batchline_workers.worker import Worker, WorkerOptions, loaded
from tests.servers import wait_until


def test_a_device_that_comes_up_after_the_close_is_released(monkeypatch):
    monkeypatch.setattr(fallback, "_FIRST_PAUSE_SECONDS", 0)
    events, closed = [], threading.Event()

    class Device(Worker):
        def load(self):
            events.append("loading")
            closed.wait()
            events.append("started")
            return super().load()

        def close(self):
            events.append("closed")
            closed.set()

    model = Path("model"), WorkerOptions()
    cpu = loaded(Worker(*model))
    worker = fallback.FallbackWorker(*model, cpu, "npu", lambda: Device(*model), SetupError("it is gone"))
    worker.load()
    wait_until(lambda: events)
    worker.close()
    wait_until(lambda: len(events) == 4)
    assert events == ["loading", "closed", "started", "closed"]
