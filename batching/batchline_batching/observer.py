"""The one place to which the batcher reports. Metrics, statistics and spans all derive from it."""

from collections.abc import Sequence
from typing import Protocol

from batchline_batching.job import Job
from batchline_protos.errors import BatchlineError


class Observer(Protocol):
    """Called on the event loop. Times are in seconds, on the scheduler's clock."""

    def batch_ran(
        self, jobs: Sequence[Job], rows: int, started: float, finished: float, failed: bool
    ) -> None:
        """Comes before the callbacks. The jobs may be pieces of requests, and may run again if it failed."""

    def answered(self, jobs: Sequence[Job], started: float, finished: float) -> None:
        """These whole requests have had their replies."""

    def failed(self, error: BatchlineError, received: float) -> None:
        """A request was refused, or ended with an error."""
