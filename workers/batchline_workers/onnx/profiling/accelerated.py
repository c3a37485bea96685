"""Answers a batch on a provider as usual, and then repeats its first call to the device on a twin."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import msgspec

from batchline_protos.errors import ModelError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import described_shapes
from batchline_protos.profile import Profile
from batchline_workers.isolation import IsolatedWorker
from batchline_workers.onnx.accelerated.hosted import HostedSession
from batchline_workers.onnx.accelerated.proof import Task
from batchline_workers.onnx.profiling.hosted import HostedTwin
from batchline_workers.profiling import with_profile
from batchline_workers.worker import WorkerOptions, loaded

_calls: ContextVar[list[tuple["IsolatedSession", Batch]] | None] = ContextVar("calls", default=None)
"""Set while a profiled batch runs, so that whatever splits and pads it need know nothing of profiles."""


class IsolatedSession(IsolatedWorker):
    def __init__(self, path: Path, options: WorkerOptions, task: Task, on_cpu: ModelFacts) -> None:
        super().__init__(HostedSession, path, options, task, on_cpu)
        self._task = task
        # Also at exit, since nothing closes a session that is still compiling then.
        self._remove_scratch = weakref.finalize(self, shutil.rmtree, task.scratch, ignore_errors=True)

    def run(self, batch: Batch) -> Result:
        if (calls := _calls.get()) is not None:
            calls.append((self, batch))
        return super().run(batch)

    def close(self) -> None:
        super().close()
        self._remove_scratch()

    def profile(self, batch: Batch) -> Profile:
        """On some NPUs, two sessions in one process corrupt each other."""
        files = self._task.program.weight_files
        files.require_unchanged()
        with tempfile.TemporaryDirectory(dir=self._task.scratch, ignore_cleanup_errors=True) as scratch:
            task = replace(self._task, scratch=Path(scratch))
            with closing(loaded(IsolatedWorker(HostedTwin, self.path, self.options, task)).worker) as twin:
                result = twin.run(Batch(batch.inputs, batch.outputs))
        files.require_unchanged()
        if not isinstance(result.profile, Profile):
            raise result.errors[0]
        return result.profile


def run_profiled(run: Callable[[Batch], Result], batch: Batch) -> Result:
    calls: list[tuple[IsolatedSession, Batch]] = []
    token = _calls.set(calls)
    try:
        result = run(msgspec.structs.replace(batch, profile=False))
    finally:
        _calls.reset(token)
    return result if result.errors else with_profile(result, lambda: _first_call(calls, batch))


def _first_call(calls: list[tuple[IsolatedSession, Batch]], batch: Batch) -> Profile:
    if not calls:
        raise ModelError("its inputs are empty, so nothing ran on the device")
    session, first = calls[0]
    profile = session.profile(first)
    ran, given = ({name: tensor.shape for name, tensor in each.inputs.items()} for each in (first, batch))
    if ran == given:
        return profile
    note = f"The device needs fixed shapes. This is call 1 of {len(calls)}, on {described_shapes(ran)}."
    return msgspec.structs.replace(profile, notes=(*profile.notes, note))
