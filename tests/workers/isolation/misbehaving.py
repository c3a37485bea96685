"""A worker that does what its requests and its folder tell it to. It notes what it does in that folder."""

import ctypes
import logging
import os
import resource
import signal
import sys
import threading
import time
from dataclasses import replace

from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.messages import Result
from batchline_protos.signature import TensorSpec
from batchline_workers.worker import Worker


class PickyError(InvalidInputError):
    def __init__(self, wanted, got):
        super().__init__(f"wanted {wanted}, got {got}")


class Doubler(Worker):
    inputs = (TensorSpec("x", "FP32", [-1, -1]),)
    outputs = (TensorSpec("y", "FP32", [-1, -1]),)
    independent_rows = True
    concurrency = None

    def load(self):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._obey_file("on-load")
        self._note("children", os.getpid())
        return replace(super().load(), cost_follows_shape=True)

    def run(self, batch):
        for request in batch.requests:
            self._note("runs", request.id)
        for request in batch.requests:
            self._obey(request.id)
        labels = {index: {"id": request.id} for index, request in enumerate(batch.requests)}
        return Result({"y": batch.inputs["x"] * 2}, "toy", parameters=labels)

    def close(self):
        self._note("closed", os.getpid())
        self._obey_file("on-close")

    def _note(self, name, value):
        with (self.path / name).open("a") as file:
            file.write(f"{value}\n")

    def _obey_file(self, name):
        if (self.path / name).exists():
            self._obey((self.path / name).read_text())

    def _obey(self, orders):
        for order in orders.split():
            getattr(self, f"do_{order}", lambda: None)()

    def do_abort(self):
        os.write(2, b"F0101 check failed\n")
        os.abort()

    def do_exit(self):
        os._exit(3)

    def do_kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def do_hang(self):
        threading.Event().wait()

    def do_freeze(self):
        """Hangs in native code, holding the GIL."""
        self._note("frozen", os.getpid())
        while True:
            ctypes.PyDLL(None).pause()

    def do_wait(self):
        while not (self.path / "go").exists():
            time.sleep(0.002)

    def do_fork(self):
        if pid := os.fork():
            self._note("forks", pid)
        else:
            signal.pause()

    def do_refuse(self):
        raise PickyError("less", "more")

    def do_decline(self):
        raise SetupError("no such device")

    def do_raise(self):
        raise KeyError("a secret")

    def do_quit(self):
        sys.exit("a secret")

    def do_change(self):
        self.outputs = (TensorSpec("z", "FP32", [-1]),)

    def do_print(self):
        print("to stdout")
        print("to stderr", end="", file=sys.stderr)
        logging.getLogger("vendor").error("a record")

    def do_flood(self):
        print("x" * 1_000_000)
        print("line\n" * 20_000)


class Stateful(Doubler):
    independent_rows = False


class FourRows(Doubler):
    inputs = (TensorSpec("x", "FP32", [4, -1]),)

    def run(self, batch):
        assert len(batch.inputs["x"]) == 4
        assert batch.inputs["x"].all(), "rows must be filled with real ones"
        return super().run(batch)


class FixedByVerdict(FourRows):
    inputs = Doubler.inputs

    def load(self):
        facts = super().load()
        return replace(facts, verdict=replace(facts.verdict, fixed_rows=4))


class Ragged(Doubler):
    def run(self, batch):
        return Result({"y": super().run(batch).outputs["y"][:, : int(batch.inputs["x"][0, 0])]})


class Echo(Worker):
    def run(self, batch):
        assert all(tensor.flags.writeable and tensor.flags.aligned for tensor in batch.inputs.values())
        seen = {"batch": repr((batch.outputs, batch.rows, batch.threads))}
        for index, request in enumerate(batch.requests):
            own = {name: tensor.tolist() for name, tensor in request.inputs.items()}
            seen[index] = (own, request.outputs, request.id, request.parameters, request.input_parameters)
        return Result(batch.inputs, errors={1: PickyError(1, 2)}, parameters={0: seen})
