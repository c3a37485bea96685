"""Takes one model's requests from arrival to their one callback."""

import logging
from collections.abc import Sequence
from typing import Any

from batchline_batching.admission import Admission
from batchline_batching.arbiter import Arbiter
from batchline_batching.assembly import MismatchError
from batchline_batching.holding import Holder
from batchline_batching.job import Callback, Job, Split, end, expiry
from batchline_batching.lanes import Completion, Lanes
from batchline_batching.observer import Observer
from batchline_batching.options import BatchOptions
from batchline_batching.planner import Plan, Planner
from batchline_batching.queue import Queue
from batchline_batching.queue_timeout import QueueTimeout
from batchline_protos.errors import BatchlineError, ModelError, TooLargeError, UnavailableError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Outcome, Reply, Request

log = logging.getLogger("batchline.batching")


def _lane_count(facts: ModelFacts, options: BatchOptions, cores: int) -> int:
    if facts.waits_on_device and facts.concurrency:
        return facts.concurrency
    wanted = options.lanes or max(1, cores // facts.thread_counts[0])
    return min(wanted, facts.concurrency or wanted)


class Scheduler:
    """Every method runs on the event loop, which alone owns the queue, the timers and the callbacks."""

    def __init__(
        self,
        name: str,
        facts: ModelFacts,
        options: BatchOptions,
        lanes: Lanes,
        arbiter: Arbiter,
        observer: Observer,
    ) -> None:
        self._name = name
        self._options = options
        self._lanes = lanes
        self._loop = lanes.loop
        self._arbiter = arbiter
        self._observer = observer
        self._admission = Admission(facts, options, may_profile=lanes.profiler is not None)
        self._queue = Queue(options.max_queue, options.max_queue_bytes)
        self._planner = Planner(facts, options)
        self._size_lanes(facts)
        self._running: set[Plan] = set()
        self._dispatch_due = False
        delay = options.max_delay_ms / 1000
        self._holder = Holder(delay, self._queue, self._planner, lanes, self.dispatch) if delay else None
        timeout_ms = options.queue_timeout_ms
        self._queue_timeout = QueueTimeout(timeout_ms, self._queue, lanes, self.fail) if timeout_ms else None
        self._closed = False

    @property
    def queue_depth(self) -> int:
        return self._queue.depth

    @property
    def is_idle(self) -> bool:
        return not (self._queue.depth or self._running)

    @property
    def max_rows(self) -> int:
        """The most rows in a batch, or 0 if requests run alone."""
        return self._planner.max_rows if self._planner.batching else 0

    @property
    def cores_held(self) -> int:
        return sum([plan.cores for plan in self._running])

    def moved(self, facts: ModelFacts) -> None:
        """The worker now runs on another device, which has lanes and costs of its own."""
        self._size_lanes(facts)
        self._planner.forget_costs(facts)
        self.dispatch()

    def _size_lanes(self, facts: ModelFacts) -> None:
        self._lane_count = _lane_count(facts, self._options, self._arbiter.cores)
        self._cores_per_lane = 0 if facts.waits_on_device else facts.thread_counts[0]

    # Arrival

    def submit(
        self, request: Request, callback: Callback, received: float, trace: Any = None, promised: bool = False
    ) -> Job:
        """Either raises a BatchlineError, or calls `callback` exactly once, later."""
        if self._closed:
            raise self._stopping()
        job = self._admission.job(request, callback, received, trace)
        job.promised = promised
        displaced = () if self._queue.offer(job) else self._push_in(job)
        if job.timeout_us:
            job.timer = self._loop.call_later(self._seconds_left(job), self._expire, job)
        if self._queue_timeout:
            self._queue_timeout.arrived(job)
        if self._holder:
            self._holder.arrived(job)
        for other in displaced:
            self.fail(other, self._full("a request of higher priority took this one's place"))
        if not self._dispatch_due and len(self._running) < self._lane_count:
            self._dispatch_soon()
        return job

    def _push_in(self, job: Job) -> list[Job]:
        """Adds a job to a full queue, and returns those that must leave it."""
        if self._dispatch_due and not job.promised:
            # A burst must not be refused while a lane stands idle.
            self._start_batches(inline_allowed=False)
            if self._queue.offer(job):
                return []
        displaced = [] if job.promised else self._queue.displaced_by(job)
        if displaced is None:
            raise self._full(f"{self._queue.depth} requests are waiting (--max-queue, --max-queue-bytes)")
        self._queue.offer(job, insist=True)
        return displaced

    # Forming batches

    def _dispatch_soon(self) -> None:
        """Requests that are read in the same turn of the loop can share a batch, and none waits for it."""
        self._dispatch_due = True
        self._loop.call_soon(self.dispatch)

    def dispatch(self) -> None:
        self._dispatch_due = False
        self._start_batches(inline_allowed=True)

    def _start_batches(self, *, inline_allowed: bool) -> None:
        while len(self._running) < self._lane_count and (plan := self._ripe_plan()):
            if inline_allowed and self._planner.runs_inline(plan):
                self._take(plan)
                completion = self._lanes.run(plan)
                self._record(completion)
                self._settle(completion)
                if self._queue.depth and not self._dispatch_due:
                    self._dispatch_soon()
                return
            cores_to_spare = self._arbiter.has_cores_to_spare(self)
            if not self._arbiter.acquire(self, self._cores_per_lane, insist=self._options.lanes is not None):
                return
            self._take(plan)
            plan.cores = self._cores_per_lane
            if self._lane_count == 1 or (cores_to_spare and not self._queue.depth):
                plan.threads = self._planner.threads_when_idle(plan)
            if not cores_to_spare:
                for other in self._running:
                    other.crowded = True
            self._running.add(plan)
            self._lanes.start(plan, self._lane_finished)

    def _ripe_plan(self) -> Plan | None:
        while self._queue.depth:
            plan = self._holder.ripe_plan() if self._holder else self._planner.plan(self._queue.first_group())
            # After a busy turn of the loop, a timer may be due and not yet have fired.
            overdue = plan and [job for job in plan.jobs if job.timeout_us and self._seconds_left(job) <= 0]
            if not overdue:
                return plan
            for job in overdue:
                self._expire(job)
        return None

    def _take(self, plan: Plan) -> None:
        """Moves the plan's rows out of the queue. An oversize job gives a piece of itself."""
        oldest = plan.jobs[0]
        if plan.rows < oldest.rows:
            oldest.split = oldest.split or Split(oldest)
            plan.jobs[0] = oldest.split.cut(plan.rows)
            return
        self._queue.take(plan.jobs)
        if oldest.split:
            plan.jobs[0] = oldest.split.cut(oldest.rows)

    # Completion

    def _lane_finished(self, completion: Completion) -> None:
        plan, result = completion.plan, completion.result
        self._running.remove(plan)
        self._record(completion)
        is_last_run = not isinstance(result, BaseException) and not any(job.piece_of for job in plan.jobs)
        if is_last_run and plan.full and self._queue.depth >= len(plan.jobs):
            # Another batch as large is waiting, so the lane starts on it while these replies are written.
            self._arbiter.release(self, plan.cores)
            self._settle(completion)
        else:
            self._settle(completion)
            self._arbiter.release(self, plan.cores)

    def _record(self, completion: Completion) -> None:
        plan, failed = completion.plan, isinstance(completion.result, BaseException)
        self._observer.batch_ran(plan.jobs, plan.rows, completion.started, completion.finished, failed)
        if not failed:
            self._planner.record(plan, completion.cost_seconds)

    def _settle(self, completion: Completion) -> None:
        plan, result = completion.plan, completion.result
        if not isinstance(result, BaseException):
            self._deliver(completion, result)
        elif isinstance(result, MismatchError):
            self._stop_batching(str(result), plan.jobs)
        elif len(plan.jobs) > 1:
            # Only a request that fails alone is guilty, and only then is the message about its own data.
            self._planner.record_failure(plan)
            middle = len(plan.jobs) // 2
            self._retry(plan.jobs[middle:])
            self._retry(plan.jobs[:middle])
        elif isinstance(result, BatchlineError):
            self.fail(plan.jobs[0], result)
        else:
            log.error("model %r failed", self._name, exc_info=result)
            kind = type(result).__name__
            self.fail(plan.jobs[0], ModelError(f"model {self._name!r} raised {kind}; see the server's log"))
        if isinstance(result, BaseException):
            # Its frames hold the batch, in a cycle that would last until the next garbage collection.
            result.__traceback__ = result.__context__ = None

    def _deliver(self, completion: Completion, outcomes: Sequence[Outcome]) -> None:
        answered = []
        for job, outcome in zip(completion.plan.jobs, outcomes, strict=True):
            if job.callback is None:
                continue
            if not isinstance(outcome, Reply):
                self.fail(job, outcome)
            elif job.piece_of:
                self._collect(job, job.piece_of, outcome, completion)
            elif error := end(job, outcome):
                self._observer.failed(error, job.received)
            else:
                answered.append(job)
        self._observer.answered(answered, completion.started, completion.finished)

    def _collect(self, piece: Job, split: Split, reply: Reply, completion: Completion) -> None:
        try:
            joined = split.collect(piece, reply, completion.started)
        except MismatchError as mismatch:
            self._stop_batching(str(mismatch), [piece])
            return
        except MemoryError:
            self.fail(piece, TooLargeError("the reply would not fit in memory; send fewer rows at a time"))
            return
        if not joined:
            return
        self._withdraw(split.whole)
        if error := end(split.whole, joined):
            self._observer.failed(error, split.whole.received)
        else:
            self._observer.answered([split.whole], split.started, completion.finished)

    def _retry(self, jobs: list[Job]) -> None:
        waiting = [job for job in jobs if job.callback]
        for job in waiting:
            job.retried = True
        self._queue.add_first(waiting)

    def _stop_batching(self, reason: str, jobs: list[Job]) -> None:
        if self._planner.batching:
            self._planner.batching = False
            log.warning("model %r is no longer batched: %s", self._name, reason)
        partly_run = [job for job in self._queue if job.split]
        for job in reversed([*jobs, *partly_run]):
            if job.callback:
                whole = job.piece_of.whole if job.piece_of else job
                self._withdraw(whole)
                whole.rows = whole.layout.rows
                self._retry([whole])

    # Endings

    def fail(self, job: Job, error: BatchlineError) -> None:
        """Ends a job now, unless it has ended. If it is running, its result will be discarded."""
        if job.callback is None:
            return
        if job.piece_of:
            job = job.piece_of.whole
        self._withdraw(job)
        self._observer.failed(end(job, error) or error, job.received)

    def close(self) -> None:
        """Fails every job that has not ended, and refuses new ones."""
        self._closed = True
        if self._queue_timeout:
            self._queue_timeout.close()
        running = [job for plan in self._running for job in plan.jobs]
        for job in [*running, *self._queue]:
            self.fail(job, self._stopping())

    def _withdraw(self, job: Job) -> None:
        self._queue.remove([job])
        if job.split:
            for piece in job.split.pieces:
                self._queue.remove([piece])
                piece.callback = piece.piece_of = None
            job.split = None

    def _seconds_left(self, job: Job) -> float:
        return job.received + job.timeout_us / 1e6 - self._lanes.clock()

    def _expire(self, job: Job) -> None:
        self.fail(job, expiry(job))

    def _full(self, detail: str) -> UnavailableError:
        return UnavailableError(f"Exceeds maximum queue size of model {self._name!r}: {detail}")

    def _stopping(self) -> UnavailableError:
        return UnavailableError(f"model {self._name!r} is stopping")
