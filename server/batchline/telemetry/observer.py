"""One model's counts. `/metrics` and the statistics routes both read them."""

import time
from collections import defaultdict
from collections.abc import Sequence

from batchline.telemetry.histogram import Histogram, Tally
from batchline.telemetry.tracing import Tracing
from batchline_batching.job import Job
from batchline_protos.errors import REQUEST_ERRORS, BatchlineError

_SECONDS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2.5, 5)]
_ROWS = [2**power for power in range(11)]


class ModelObserver:
    def __init__(self, name: str, version: str, tracing: Tracing | None = None) -> None:
        self.name = name
        self.version = version
        self.outcomes = dict.fromkeys(["success", *(error.outcome for error in REQUEST_ERRORS)], 0)
        self.rows = 0
        self.last_answered = 0.0
        """Seconds since the epoch."""
        self.failures = Tally()
        self.batches: defaultdict[int, Tally] = defaultdict(Tally)
        """Seconds of the batches that ran to the end, by their rows."""
        self.batch_rows = Histogram(_ROWS)
        self.total_seconds = Histogram(_SECONDS)
        self.queue_seconds = Histogram(_SECONDS)
        self.compute_seconds = Histogram(_SECONDS)
        self._tracing = tracing

    def batch_ran(
        self, jobs: Sequence[Job], rows: int, started: float, finished: float, failed: bool
    ) -> None:
        if not failed:
            tally = self.batches[rows]
            tally.count += 1
            tally.sum += finished - started
            self.batch_rows.observe([rows])
        if self._tracing:
            self._tracing.batch_ran(self.name, jobs, rows, started, finished, failed)

    def answered(self, jobs: Sequence[Job], started: float, finished: float) -> None:
        now = time.perf_counter()
        self.last_answered = time.time()
        self.outcomes["success"] += len(jobs)
        self.rows += sum([job.layout.rows for job in jobs])
        self.total_seconds.observe([now - job.received for job in jobs])
        self.queue_seconds.observe([started - job.received for job in jobs])
        self.compute_seconds.observe([finished - started] * len(jobs))

    def failed(self, error: BatchlineError, received: float) -> None:
        self.outcomes[error.outcome] += 1
        self.failures.count += 1
        self.failures.sum += time.perf_counter() - received
