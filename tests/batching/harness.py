"""The real scheduler on a fake loop, clock and lanes, so that a test decides what happens when."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from batchline_batching.arbiter import Arbiter
from batchline_batching.lanes import Lanes
from batchline_batching.options import BatchOptions
from batchline_batching.scheduler import Scheduler
from batchline_protos.errors import InvalidInputError
from batchline_protos.facts import ModelFacts, Padding, Verdict
from batchline_protos.messages import Request, Result
from batchline_protos.signature import Signature, TensorSpec

POISON = -1
SIGNATURE = Signature(
    (TensorSpec("x", "INT64", ["rows", "length"]),), (TensorSpec("y", "INT64", ["rows", "length"]),)
)
PADDED = Verdict(True, "", padding=Padding("x", {"x": 1}, {"y": 1}))


@dataclass(order=True)
class Timer:
    when: float
    call: object = field(compare=False)

    def cancel(self):
        self.call = None


class FakeLoop:
    def __init__(self):
        self.now = 0.0
        self.timers = []

    def call_later(self, delay, function, *arguments):
        self.timers.append(Timer(self.now + max(delay, 0), lambda: function(*arguments)))
        return self.timers[-1]

    def call_soon(self, function, *arguments):
        return self.call_later(0, function, *arguments)

    call_soon_threadsafe = call_soon

    def advance(self, seconds=0.0):
        until = self.now + seconds
        while self.timers and (timer := min(self.timers)).when <= until:
            self.timers.pop(next(index for index, each in enumerate(self.timers) if each is timer))
            self.now = max(self.now, timer.when)
            if timer.call:
                timer.call()
        self.now = max(self.now, until)


class Rig:
    """One model that echoes its input, and fails any batch that holds POISON."""

    def __init__(self, loop=None, arbiter=None, verdict=None, facts=None, **options):
        self.loop = loop or FakeLoop()
        self.on_lanes = []
        self.batches = []
        self.reports = Counter()
        facts = ModelFacts(SIGNATURE, verdict or Verdict(True, ""), concurrency=None, **(facts or {}))
        lanes = Lanes(self.run, facts, self.loop, lambda: self, self.clock, self.clock)
        self.scheduler = Scheduler("rig", facts, BatchOptions(**options), lanes, arbiter or Arbiter(1), self)

    def clock(self):
        return self.loop.now

    def run(self, batch):
        self.batches.append(batch)
        if (batch.inputs["x"] == POISON).any():
            raise InvalidInputError("poison")
        return Result({"y": batch.inputs["x"].copy()})

    def send(self, values, callback=None, **parameters):
        """Returns the job, and the list that its outcome will be put in."""
        outcomes = []
        request = Request({"x": np.array(values, ndmin=2)}, parameters=parameters)
        return self.scheduler.submit(request, callback or outcomes.append, self.clock()), outcomes

    def finish(self, lane=0):
        self.on_lanes.pop(lane)()
        self.loop.advance()

    def drain(self):
        self.loop.advance()
        while self.on_lanes:
            self.finish()

    # As the executor

    def submit(self, work):
        self.on_lanes.append(work)

    # As the observer

    def batch_ran(self, *_):
        pass

    def answered(self, jobs, started, finished):
        self.reports["success"] += len(jobs)

    def failed(self, error, received):
        self.reports[error.outcome] += 1


class TimedRig(Rig):
    """A batch takes `cost(rows, length, threads)` seconds of the fake clock, on one lane."""

    def __init__(self, cost, **options):
        super().__init__(**options)
        self.cost = cost

    def run(self, batch):
        self.loop.now += self.cost(*batch.inputs["x"].shape, batch.threads)
        return super().run(batch)

    def closed_loop(self, callers, requests, next_values=lambda: [1]):
        """Each caller sends its next request on getting its answer. Returns requests per second."""
        unsent, started = requests, self.clock()

        def send(_=None):
            nonlocal unsent
            if unsent:
                unsent -= 1
                self.send(next_values(), send)

        for _ in range(callers):
            send()
        while self.loop.timers or self.on_lanes:
            self.drain()
        return requests / (self.clock() - started)
