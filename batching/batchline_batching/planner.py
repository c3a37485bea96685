"""Chooses which waiting jobs form the next batch, and where it runs, from what earlier batches cost."""

from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from batchline_batching.cost import CostCurve
from batchline_batching.job import Job, Layout
from batchline_batching.options import BatchOptions
from batchline_batching.queue import Group
from batchline_protos.facts import ModelFacts

DEFAULT_MAX_ROWS = 1024

# What a trip to a lane and back costs the event loop.
_HANDOFF_SECONDS = 100e-6
# A batch known to be cheaper than this runs on the loop itself.
_INLINE_SECONDS = 300e-6
# Values can slow the CPU itself, as subnormal numbers do Intel's. After a batch that was thought cheap takes
# this long, the model keeps to its lanes for enough batches that such overruns can't add up.
_OVERRUN_SECONDS = 3e-3
_BATCHES_PER_OVERRUN_SECOND = 1_000_000
# Waking more threads doesn't pay for a batch cheaper than this.
_WIDE_SECONDS = 500e-6
# The two curves are fitted to different traffic, and idle cores cost nothing, so a near tie goes wide.
_WIDE_BENEFIT_OF_DOUBT = 1.15
# A batch grows until its work is this many times its overhead...
_WORK_PER_OVERHEAD = 20
# ...or, once it keeps urgent requests waiting this long, only this many times.
_LONG_SECONDS = 0.05
_LONG_WORK_PER_OVERHEAD = 4
# Batches start at this many rows, and go to no more than a few times the largest that was measured.
_FIRST_ROWS = 8
_GROWTH = 4
_BATCHES_BETWEEN_TRIALS = 64
# How far into a group the search for jobs of similar length looks.
_NEIGHBOURHOOD = 256
_MAX_REMEMBERED_SHAPES = 4096


class Plan(Struct, eq=False):
    jobs: list[Job]
    rows: int
    """Fewer than the only job has, if that is to be split."""
    layout: Layout
    """That of the job with the longest rows."""
    rowwise: bool
    full: bool
    """Waiting could not make the batch larger."""
    threads: int = 1
    cores: int = 0
    """Those that it holds from the arbiter."""
    crowded: bool = False
    """While it ran, another batch started with no cores to spare."""


class Planner:
    """Planning changes nothing, so a plan may be dropped. Only the `record` methods teach it."""

    def __init__(self, facts: ModelFacts, options: BatchOptions) -> None:
        self.batching = facts.verdict.independent
        self._whole = facts.whole_requests
        declared = self._whole.max_rows if self._whole else facts.verdict.fixed_rows
        limits = [limit for limit in (options.max_batch_size, declared) if limit]
        self.max_rows = min(limits, default=DEFAULT_MAX_ROWS)
        self._holds = options.max_delay_ms > 0
        self._learns_size = not (limits or self._holds)
        self._max_jobs = self.max_rows
        self.forget_costs(facts)

    def forget_costs(self, facts: ModelFacts) -> None:
        self._narrow, self._wide = facts.thread_counts[0], facts.thread_counts[-1]
        self._curves = {threads: CostCurve() for threads in (self._narrow, self._wide)}
        self._may_inline = facts.cost_follows_shape
        self._inline_rows: dict[str, int] = {}
        self._batches = self._inline_resumes = 0

    def plan(self, group: Group) -> Plan:
        oldest = next(iter(group))
        layout = oldest.layout
        if not (self.batching and layout.rowwise):
            return Plan([oldest], oldest.rows, layout, False, True, self._narrow)
        if len(group) == oldest.rows == 1:
            return Plan([oldest], 1, layout, True, self.max_rows == 1, self._narrow)
        cheap_rows = self._inline_rows.get(layout.shapes, 0)
        if len(group) <= cheap_rows and len(group) <= self._max_jobs and not oldest.paddable:
            # All of them together cost so little that there is nothing to weigh.
            rows = sum([job.rows for job in group])
            if rows <= cheap_rows and rows < self.max_rows:
                return Plan(list(group), rows, layout, True, False, self._narrow)
        limit = self._row_limit(layout.row_size)
        if oldest.rows >= limit:
            most = oldest.rows if self._whole else max(limit, self._piece_rows(layout.row_size))
            rows = min(oldest.rows, most)
            return Plan([oldest], rows, layout, True, True, self._narrow)
        if oldest.paddable and not self._holds:
            jobs = self._worth_padding(oldest, group, limit)
        else:
            jobs = _that_fit(islice(group, self._max_jobs), limit)
        if oldest.paddable:
            layout = max(jobs, key=lambda job: job.layout.row_size).layout
        rows = sum([job.rows for job in jobs])
        return Plan(jobs, rows, layout, True, rows == limit or len(jobs) < len(group), self._narrow)

    def runs_inline(self, plan: Plan) -> bool:
        """Only on a measurement of these very shapes: an estimate could stall every caller."""
        if plan.jobs[0].paddable and len(plan.jobs) > 1:
            return False  # Each padded request whose answer is not finite runs again alone.
        return plan.rows <= self._inline_rows.get(plan.layout.shapes, 0)

    def threads_when_idle(self, plan: Plan) -> int:
        """How many threads the plan should have, given cores that would otherwise do nothing."""
        narrow, wide = self._curves[self._narrow], self._curves[self._wide]
        if self._curve.samples and self._curve.seconds(plan.rows, plan.layout.row_size) < _WIDE_SECONDS:
            return self._narrow
        if wide.samples < 3 or narrow.samples < 2:
            return self._wide if wide.samples < 3 else self._narrow
        size = plan.layout.row_size
        faster = wide.seconds(plan.rows, size) < _WIDE_BENEFIT_OF_DOUBT * narrow.seconds(plan.rows, size)
        on_trial = self._batches % _BATCHES_BETWEEN_TRIALS == 0
        return self._wide if faster != on_trial else self._narrow

    def record(self, plan: Plan, seconds: float) -> None:
        if not plan.rowwise and plan.jobs[0].profiled:
            return
        self._batches += 1
        # A wide batch that had to share its cores says nothing of what idle ones would give.
        if plan.threads == self._narrow or (plan.threads == self._wide and not plan.crowded):
            self._curves[plan.threads].record(plan.rows, plan.layout.row_size, seconds)
        if self._max_jobs < self.max_rows and not plan.jobs[0].retried:
            self._max_jobs += 1 + self._max_jobs // 8
        if self._may_inline and plan.threads == self._narrow and self._batches >= self._inline_resumes:
            self._learn_inline_rows(plan, seconds)

    def _learn_inline_rows(self, plan: Plan, seconds: float) -> None:
        if len(self._inline_rows) >= _MAX_REMEMBERED_SHAPES:
            self._inline_rows.clear()
        known = self._inline_rows.get(plan.layout.shapes, 0)
        if seconds <= _INLINE_SECONDS:
            # Independent rows cost no more together than apart, so this is an upper bound.
            bound = int(plan.rows * _INLINE_SECONDS / max(seconds, 1e-6))
            self._inline_rows[plan.layout.shapes] = max(known, bound)
        elif plan.rows <= known and seconds <= _OVERRUN_SECONDS:
            self._inline_rows[plan.layout.shapes] = plan.rows // 2
        elif plan.rows <= known:
            self._inline_rows.clear()
            self._inline_resumes = self._batches + int(seconds * _BATCHES_PER_OVERRUN_SECOND)

    def record_failure(self, plan: Plan) -> None:
        """While bad requests keep coming, smaller batches leave less innocent work to do twice."""
        if not (self._holds or plan.jobs[0].retried):
            self._max_jobs = max(1, min(self._max_jobs, len(plan.jobs)) // 2)

    @property
    def _curve(self) -> CostCurve:
        """Large batches form under load, which is when batches run narrow."""
        narrow = self._curves[self._narrow]
        return narrow if narrow.samples else self._curves[self._wide]

    def _row_limit(self, size: int) -> int:
        if not self._learns_size:
            return self.max_rows
        curve = self._curve
        rows: float = max(_FIRST_ROWS, _GROWTH * curve.most_rows)
        if row_seconds := curve.row_seconds(size):
            overhead = curve.overhead + _HANDOFF_SECONDS
            work = min(_WORK_PER_OVERHEAD * overhead, max(_LONG_SECONDS, _LONG_WORK_PER_OVERHEAD * overhead))
            rows = min(rows, max(1, work / row_seconds))
        # Trials on both sides of the chosen size keep the curve true: often at first, then seldom.
        trial = self._batches % (_BATCHES_BETWEEN_TRIALS if self._batches >= 16 else 8)
        # Once settled, a model that is this cheap has less to learn from a trial than it would lose by it.
        if self._batches >= 16 and curve.seconds(1, size) < _HANDOFF_SECONDS:
            trial = 0
        if trial == 2:
            return 1
        return min(self.max_rows, int(2 * rows if trial == 6 else rows))

    def _piece_rows(self, size: int) -> int:
        """A request that is over the learned limit is split only if it would hold a lane for long."""
        if not self._curve.samples:
            return min(self.max_rows, _GROWTH * _FIRST_ROWS)
        rows = _LONG_SECONDS / max(self._curve.row_seconds(size), _LONG_SECONDS / self.max_rows)
        return min(int(rows), _GROWTH * max(_FIRST_ROWS, self._curve.most_rows))

    def _worth_padding(self, oldest: Job, group: Group, limit: int) -> list[Job]:
        """The oldest job and its nearest in length: as many as waste least on overhead and padding."""
        own_size = oldest.layout.row_size
        nearest = sorted(islice(group, _NEIGHBOURHOOD), key=lambda job: abs(job.layout.row_size - own_size))
        jobs = _that_fit(nearest[: self._max_jobs], limit)
        curve = self._curve
        if not curve.row_seconds(own_size):
            return jobs
        rows = longest = best_count = 0
        useful, best_share = 0.0, 0.0
        for count, job in enumerate(jobs, 1):
            rows += job.rows
            longest = max(longest, job.layout.row_size)
            useful += job.rows * curve.row_seconds(job.layout.row_size)
            share = useful / (curve.seconds(rows, longest) + _HANDOFF_SECONDS)
            if share >= best_share:
                best_count, best_share = count, share
        return jobs[:best_count]


def _that_fit(jobs: Iterable[Job], room: int) -> list[Job]:
    """Stops at the first that doesn't, so that none is overtaken."""
    chosen = []
    for job in jobs:
        room -= job.rows
        if room < 0:
            break
        chosen.append(job)
    return chosen
