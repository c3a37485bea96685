"""Any order of arrivals, cancellations, failures, timeouts and shutdown keeps the scheduler's promises."""

from dataclasses import dataclass

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from batchline_batching.arbiter import Arbiter
from batchline_protos.errors import AbandonedError, ExpiredError, InvalidInputError, UnavailableError
from batchline_protos.facts import Verdict
from batchline_protos.messages import Reply
from tests.batching.harness import POISON, Rig


@dataclass
class Sent:
    values: np.ndarray
    job: object
    outcomes: list
    deadline: float
    cancelled: bool = False


class UnreliableRig(Rig):
    """Can be made to break the model's promise about its rows."""

    drops_a_row = False

    def run(self, batch):
        result = super().run(batch)
        if self.drops_a_row and len(batch.requests) > 1:
            result.outputs["y"] = result.outputs["y"][1:]
        return result


class Scheduling(RuleBasedStateMachine):
    @initialize(
        max_batch_size=st.none() | st.integers(1, 4),
        max_queue=st.integers(1, 8),
        max_delay_ms=st.sampled_from([0, 0, 10]),
        cores=st.integers(1, 3),
        verdict=st.sampled_from([Verdict(True, ""), Verdict(True, "", fixed_rows=3), Verdict(False, "")]),
        inline=st.booleans(),
    )
    def start(self, cores, inline, **options):
        self.rig = UnreliableRig(arbiter=Arbiter(cores), facts={"cost_follows_shape": inline}, **options)
        self.cores, self.options = cores, options
        self.sent, self.closed, self.was_crowded = [], False, False

    @rule(
        rows=st.sampled_from([1, 1, 1, 2, 7]),
        length=st.integers(1, 2),
        poisoned=st.sampled_from([False, False, False, True]),
        priority=st.integers(0, 3),
        timeout=st.sampled_from([0, 0, 5000]),
        count=st.integers(1, 4),
    )
    def arrive(self, rows, length, poisoned, count, **parameters):
        for number in range(count):
            values = np.arange(rows * length).reshape(rows, length) + 100 * len(self.sent)
            if poisoned and number == 0:
                values[-1, -1] = POISON
            self.was_crowded |= self.rig.scheduler.queue_depth >= self.options["max_queue"]
            try:
                job, outcomes = self.rig.send(values, **parameters)
            except UnavailableError:
                assert self.closed or self.rig.scheduler.queue_depth >= self.options["max_queue"]
            else:
                assert not self.closed
                deadline = self.rig.clock() + (parameters["timeout"] / 1e6 or np.inf)
                self.sent.append(Sent(values, job, outcomes, deadline))

    @rule(seconds=st.sampled_from([0, 0.003, 0.011]))
    def time_passes(self, seconds):
        self.rig.loop.advance(seconds)
        assert all(sent.outcomes for sent in self.sent if sent.deadline < self.rig.clock() - 1e-9)
        if self.rig.scheduler.queue_depth and not self.options["max_delay_ms"]:
            assert len(self.rig.on_lanes) == self.cores, "a lane idles while requests wait"

    @precondition(lambda self: self.rig.on_lanes)
    @rule(choice=st.integers(0, 2))
    def a_lane_finishes(self, choice):
        self.rig.finish(choice % len(self.rig.on_lanes))

    @precondition(lambda self: self.sent)
    @rule(choice=st.integers(0, 5))
    def a_caller_leaves(self, choice):
        sent = self.sent[-1 - choice % len(self.sent)]
        sent.cancelled = True
        self.rig.scheduler.fail(sent.job, AbandonedError())
        assert sent.outcomes

    @precondition(lambda self: len(self.sent) > 10)
    @rule()
    def the_model_starts_dropping_rows(self):
        self.rig.drops_a_row = True

    @precondition(lambda self: len(self.sent) > 20)
    @rule()
    def shut_down(self):
        self.closed = True
        self.rig.scheduler.close()
        assert all(sent.outcomes for sent in self.sent)
        assert self.rig.scheduler.queue_depth == 0

    @invariant()
    def each_outcome_is_single_and_deserved(self):
        for sent in self.sent:
            assert len(sent.outcomes) <= 1
            for outcome in sent.outcomes:
                if isinstance(outcome, Reply):
                    assert POISON not in sent.values
                    assert outcome["y"].tolist() == sent.values.tolist()
                else:
                    assert {
                        InvalidInputError: POISON in sent.values,
                        AbandonedError: sent.cancelled,
                        ExpiredError: sent.deadline <= self.rig.clock() + 1e-9,
                        UnavailableError: self.closed or self.was_crowded,
                    }[type(outcome)]
        assert self.rig.reports.total() == sum(len(sent.outcomes) for sent in self.sent)

    @invariant()
    def work_is_within_its_limits(self):
        verdict, limit = self.options["verdict"], self.options["max_batch_size"]
        assert len(self.rig.on_lanes) <= self.cores
        for batch in self.rig.batches:
            if not verdict.independent:
                assert len(batch.requests) == 1
            elif not self.rig.drops_a_row:
                assert sum(batch.rows) <= (limit or np.inf)
                assert len(batch.inputs["x"]) == (verdict.fixed_rows or sum(batch.rows))

    @invariant()
    def nothing_waits_that_has_ended(self):
        if all(sent.outcomes for sent in self.sent):
            assert self.rig.scheduler.queue_depth == 0

    def teardown(self):
        if hasattr(self, "rig"):
            for _ in range(3):
                self.rig.loop.advance(1)
                self.rig.drain()
            self.each_outcome_is_single_and_deserved()
            assert all(sent.outcomes for sent in self.sent)
            assert self.rig.scheduler.queue_depth == self.rig.scheduler.cores_held == 0


Scheduling.TestCase.settings = settings(max_examples=200, stateful_step_count=40)
TestScheduling = Scheduling.TestCase
