"""A model that has no worker, and answers each request by submitting to other models."""

from abc import abstractmethod
from typing import Any, Protocol

from batchline.models.model import Model
from batchline.models.source import ModelSource
from batchline.telemetry.observer import ModelObserver
from batchline_batching.admission import Admission
from batchline_batching.job import Callback, Job
from batchline_protos.errors import BatchlineError, UnavailableError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Outcome, Request


class Underway(Protocol):
    def stop(self) -> None:
        """Lets go of whatever it has submitted."""


class Composite(Model):
    """It is its own intake, and its queue is the requests that are under way."""

    max_rows: int

    def __init__(self, source: ModelSource, facts: ModelFacts, observer: ModelObserver) -> None:
        super().__init__(source, facts, observer)
        self.scheduler = self
        self._admission = Admission(facts, source.options)
        self._runs: dict[Job, Underway] = {}

    @property
    def queue_depth(self) -> int:
        return len(self._runs)

    @property
    def is_idle(self) -> bool:
        return not self._runs

    @abstractmethod
    def submit(
        self, request: Request, callback: Callback, received: float, trace: Any = None, promised: bool = False
    ) -> Job: ...

    def fail(self, job: Job, error: BatchlineError) -> None:
        if job in self._runs:
            self._finish(job, error)

    async def close(self) -> None:
        for job in list(self._runs):
            self.fail(job, UnavailableError(f"model {self.name!r} is stopping"))

    @abstractmethod
    def _finish(self, job: Job, outcome: Outcome) -> None:
        """Takes the job out of `_runs`, and ends it."""
