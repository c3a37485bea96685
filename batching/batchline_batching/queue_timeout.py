"""Fails the jobs that wait too long for their batch. One that has started, or its pipeline has, goes on."""

import asyncio
from collections.abc import Callable

from batchline_batching.job import Job
from batchline_batching.lanes import Lanes
from batchline_batching.queue import Queue
from batchline_protos.errors import BatchlineError, ExpiredError

_TIMER_RESOLUTION_SECONDS = 0.001


class QueueTimeout:
    """One timer serves the whole queue, so a job that is run in time costs none."""

    def __init__(
        self, limit_ms: float, queue: Queue, lanes: Lanes, fail: Callable[[Job, BatchlineError], None]
    ) -> None:
        self._seconds = limit_ms / 1000
        self._message = (
            f"Request timeout expired: it waited {limit_ms:g} ms in the queue (--queue-timeout-ms)"
        )
        self._queue = queue
        self._lanes = lanes
        self._fail = fail
        self._timer: asyncio.TimerHandle | None = None

    def arrived(self, job: Job) -> None:
        if self._timer is None:
            delay = max(job.received + self._seconds - self._lanes.clock(), _TIMER_RESOLUTION_SECONDS)
            self._timer = self._lanes.loop.call_later(delay, self._sweep)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _sweep(self) -> None:
        self._timer = None
        unstarted = [job for job in self._queue if not (job.split or job.retried or job.promised)]
        now = self._lanes.clock()
        if in_time := [job for job in unstarted if job.received + self._seconds > now]:
            self.arrived(min(in_time, key=lambda job: job.received))
        for job in unstarted:
            if job.received + self._seconds <= now:
                self._fail(job, ExpiredError(self._message))
