"""The worker inside the child process: one proven session on one device."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from batchline_protos.errors import BatchlineError, InvalidInputError, SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.onnx.accelerated.proof import Proof, Task
from batchline_workers.onnx.session import plain_message
from batchline_workers.worker import Worker, WorkerOptions

log = logging.getLogger("batchline")


class HostedSession(Worker):
    def __init__(self, path: Path, options: WorkerOptions, task: Task, on_cpu: ModelFacts) -> None:
        super().__init__(path, options)
        self._task = task
        self._on_cpu = on_cpu

    def load(self) -> ModelFacts:
        self._proof = Proof(self.options, self._task)
        self._session, placement = self._proof.proven_session()
        self._ran_on = placement.device if placement.offload else "cpu"
        most = self._proof.device.provider.concurrency
        return replace(
            self._on_cpu,
            thread_counts=self._on_cpu.thread_counts[:1],
            placement=placement,
            concurrency=self.options.lanes if self.options.lanes_were_given and most > 1 else most,
            repeatable=True,
            waits_on_device=not placement.emulated,
        )

    def run(self, batch: Batch) -> Result:
        with suppress(Exception):
            return self._run(batch)
        self._exit_unless_sound()
        try:
            return self._run(batch)
        except BatchlineError:
            raise
        except Exception as error:
            self._exit_unless_sound()
            raise InvalidInputError(f"the model refused the input: {plain_message(error)}") from None

    def _run(self, batch: Batch) -> Result:
        return Result(self._session.run(batch.inputs, batch.outputs), self._ran_on)

    def _exit_unless_sound(self) -> None:
        """One input can spoil a driver's state for the life of a process, as with CUDA's sticky errors.
        Only a fresh process shows whether the device itself has failed."""
        try:
            self._proof.checked_error(self._session)
        except SetupError as reason:
            log.error("%s no longer passes its proof: %s", self._task.provider, reason)
            os._exit(1)
