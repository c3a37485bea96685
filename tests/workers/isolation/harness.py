"""An isolated worker, and ways to call it and to see what its children did."""

import os
import signal

import numpy as np
import psutil

from batchline_protos.messages import Batch, Request
from batchline_workers.isolation import IsolatedWorker
from batchline_workers.worker import WorkerOptions
from tests.servers import wait_until


def batch_of(*orders, rows=None, filled_to=0):
    """A request for each order to the worker. No two rows are equal."""
    rows = rows or [1] * len(orders)
    x = np.arange(1, 1 + 3 * max(sum(rows), filled_to), dtype=np.float32).reshape(-1, 3)
    parts = np.split(x, np.cumsum(rows))
    requests = [Request({"x": part}, id=order) for order, part in zip(orders, parts, strict=False)]
    return Batch({"x": x}, ["y"], requests, rows)


def notes(folder, name):
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Subject(IsolatedWorker):
    def __init__(self, inner, folder, **options):
        super().__init__(inner, folder, WorkerOptions(**options))

    def notes(self, name):
        return notes(self.path, name)

    def order(self, file, orders=""):
        (self.path / file).write_text(orders)

    def await_runs(self, count):
        wait_until(lambda: len(self.notes("runs")) >= count)

    def signal_child(self, number=signal.SIGKILL):
        os.kill(int(self.notes("children")[-1]), number)

    def errors(self, *orders, **layout):
        """Runs a batch, checks the answers of the requests that succeed, and returns the others' errors."""
        batch = batch_of(*orders, **layout)
        result = self.run(batch)
        for index, request in enumerate(batch.requests):
            if index not in result.errors:
                start = sum(batch.rows[:index])
                assert len(result.outputs["y"]) == len(batch.inputs["x"])
                own = result.outputs["y"][start : start + batch.rows[index]]
                np.testing.assert_array_equal(own, request.inputs["x"] * 2)
                assert (result.device, result.parameters[index]) == ("toy", {"id": request.id})
        return {index: f"{type(error).__name__}: {error}" for index, error in result.errors.items()}
