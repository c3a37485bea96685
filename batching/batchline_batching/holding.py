"""Holds partial batches open, for `--max-delay-ms`."""

import asyncio
from collections.abc import Callable, Hashable

from batchline_batching.job import Job
from batchline_batching.lanes import Lanes
from batchline_batching.planner import Plan, Planner
from batchline_batching.queue import Queue


class Holder:
    def __init__(
        self, seconds: float, queue: Queue, planner: Planner, lanes: Lanes, wake: Callable[[], None]
    ) -> None:
        self._seconds = seconds
        self._queue = queue
        self._planner = planner
        self._lanes = lanes
        self._wake = wake
        self._timer: asyncio.TimerHandle | None = None
        self._grown: dict[Hashable, int] = {}
        """The groups that may have filled since they were last looked at, with their priorities."""

    def arrived(self, job: Job) -> None:
        self._grown[job.group] = job.priority
        if len(self._grown) > 2 * self._queue.depth:
            self._grown = {key: priority for key, priority in self._grown.items() if self._queue.group(key)}

    def ripe_plan(self) -> Plan | None:
        """The first batch that is full or has waited long enough. Failing that, `wake` is called later."""
        waits = []
        for priority in self._queue.priorities():
            plan = self._planner.plan(self._queue.first_group(priority))
            oldest = plan.jobs[0]
            waits.append(oldest.received + self._seconds - self._lanes.clock())
            if plan.full or waits[-1] <= 0 or oldest.retried or oldest.split:
                return plan
            if full := self._full_plan(priority):
                return full
        if self._timer:
            self._timer.cancel()
        self._timer = self._lanes.loop.call_later(min(waits), self._wake)
        return None

    def _full_plan(self, priority: int) -> Plan | None:
        for key in [key for key, own in self._grown.items() if own == priority]:
            group = self._queue.group(key)
            if group and ((plan := self._planner.plan(group)).full or plan.jobs[0].split):
                return plan
            del self._grown[key]
        return None
