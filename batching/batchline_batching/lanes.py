"""Runs planned batches, on threads or on the event loop itself, and times them."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from msgspec import Struct

from batchline_batching.assembly import Run, assembler_for
from batchline_batching.planner import Plan
from batchline_batching.profiler import KeepProfile, Profiler
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Outcome

Clock = Callable[[], float]

# Elsewhere than on Linux, a thread's own clock may tick only every few milliseconds.
_THREAD_CLOCK = time.thread_time if sys.platform == "linux" else time.perf_counter


class Completion(Struct):
    plan: Plan
    result: Sequence[Outcome] | BaseException
    """One outcome for each job, or what the whole batch raised."""
    started: float
    finished: float
    cost_seconds: float


class Lanes:
    def __init__(
        self,
        run: Run,
        facts: ModelFacts,
        loop: asyncio.AbstractEventLoop,
        new_lane: Callable[[], Executor],
        clock: Clock = time.perf_counter,
        cpu_clock: Clock = _THREAD_CLOCK,
        keep_profile: KeepProfile | None = None,
    ) -> None:
        self.loop = loop
        self.clock = clock
        self.profiler = Profiler(run, facts, keep_profile) if keep_profile else None
        self._assembler = assembler_for(run, facts)
        self._new_lane = new_lane
        self._idle: list[Executor] = []
        # For work that only computes, the thread's own time leaves out waits for a core and for the GIL.
        self._cost_clock = cpu_clock if facts.cost_follows_shape else clock

    def start(self, plan: Plan, on_completion: Callable[[Completion], None]) -> None:
        """Runs the plan on a lane, and wakes the loop once."""
        # The lane that ran last is where the kernel has settled the model's threads, and its cache is warm.
        lane = self._idle.pop() if self._idle else self._new_lane()

        def finished(completion: Completion) -> None:
            self._idle.append(lane)
            on_completion(completion)

        lane.submit(lambda: self.loop.call_soon_threadsafe(finished, self.run(plan)))

    def run(self, plan: Plan) -> Completion:
        """Never raises. Of the jobs it reads only their requests and rows, which don't change meanwhile."""
        started, cost_before = self.clock(), self._cost_clock()
        result = self._attempt(plan)
        return Completion(plan, result, started, self.clock(), self._cost_clock() - cost_before)

    def _attempt(self, plan: Plan) -> Sequence[Outcome] | BaseException:
        try:
            if not plan.rowwise:
                job = plan.jobs[0]
                run = self.profiler.run if job.profiled and self.profiler else self._assembler.run_alone
                return [run(job.request, plan.threads)]
            requests, rows = [job.request for job in plan.jobs], [job.rows for job in plan.jobs]
            return self._assembler.run_rows(requests, rows, plan.threads)
        except BaseException as error:  # A worker's `sys.exit` must not strand its callers.
            return error
