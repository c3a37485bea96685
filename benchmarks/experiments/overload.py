"""What Batchline does when it is offered several times the requests that it can serve."""

import asyncio
import resource
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from http import HTTPStatus
from itertools import cycle, islice
from statistics import median

import uvloop

from benchmarks import BenchmarkError
from benchmarks.answers import Outcome, judge
from benchmarks.comparison import Effort, enter
from benchmarks.dialects import OpenInferenceRest
from benchmarks.experiments.connections import HEALTH_CHECK, Connections, Reply, serialize
from benchmarks.processes import resident_mib
from benchmarks.report import Cell, Report
from benchmarks.servers import Batchline, Running
from benchmarks.workloads import WORKLOADS

_FACTOR = 5
_FILL_TIMEOUT_S = 30
_TICK_S = 0.01
_HEALTH_PAUSE_S = 0.05
_URGENT_PAUSE_S = 0.25


def run(effort: Effort) -> Iterator[Report]:
    workload = WORKLOADS["w5"]
    with enter(Batchline(), workload) as contestant:
        contestant.warm_up(effort.seconds)
        capacity = median(contestant.measure(effort.seconds).rate for _ in range(effort.rounds))
        # Every waiting request holds a connection. The server, already started, keeps its own limit.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        flood = Flood(contestant.running, capacity)
        figures = uvloop.run(flood.observe(effort.rounds * effort.seconds))
    outcomes = contestant.outcomes + flood.outcomes
    errors, wrong = outcomes[Outcome.FAILED], outcomes[Outcome.WRONG]
    yield Report(
        f"{workload.summary} at {_FACTOR} times capacity, from when the queue first filled",
        [{"figure": name, "value": value} for name, value in figures.items()],
        [f"{errors} errors and {wrong} wrong answers"] if errors or wrong else [],
    )


class Flood:
    """Open-loop load: requests go out on schedule, whether or not earlier ones were answered."""

    def __init__(self, running: Running, capacity: float) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self._running = running
        self._model = running.deployment.model
        self._capacity = capacity
        self._connections = Connections(running.deployment.http_port)
        self._statuses: Counter[int | None] = Counter()
        self._queue_filled = asyncio.Event()

    async def observe(self, seconds: int) -> dict[str, Cell]:
        """Floods until the queue is full, then for `seconds` more, and describes that second part."""
        with closing(self._connections):
            offering = asyncio.create_task(self._offer())
            try:
                await asyncio.wait_for(self._queue_filled.wait(), _FILL_TIMEOUT_S)
                return await self._watch(seconds)
            except TimeoutError:
                raise BenchmarkError("Batchline neither refused nor answered in time") from None
            finally:
                offering.cancel()
                await asyncio.wait([offering])

    async def _offer(self) -> None:
        encode = self._running.client.dialect.encode
        requests = cycle([serialize("POST", encode(request)) for request in self._model.load_requests])
        started, sent = time.monotonic(), 0
        async with asyncio.TaskGroup() as calls:
            while True:
                due = int((time.monotonic() - started) * self._capacity * _FACTOR)
                for request in islice(requests, due - sent):
                    calls.create_task(self._call(request))
                sent = due
                await asyncio.sleep(_TICK_S)

    async def _call(self, request: bytes) -> None:
        reply = await self._connections.exchange(request)
        self._statuses[reply.status] += 1
        if reply.status == HTTPStatus.SERVICE_UNAVAILABLE:
            self._queue_filled.set()
        elif reply.status != HTTPStatus.OK:
            self.outcomes[Outcome.FAILED] += 1

    async def _watch(self, seconds: int) -> dict[str, Cell]:
        dialect = OpenInferenceRest(self._model.name, priority=1)
        urgent_requests = [serialize("POST", dialect.encode(request)) for request, _ in self._model.examples]
        first_mib = resident_mib(self._running.process)
        batches_before, compute_ms_before = await asyncio.to_thread(self._batch_totals)

        self._statuses.clear()
        started, cpu_before_s = time.monotonic(), time.process_time()
        async with asyncio.timeout(seconds + _FILL_TIMEOUT_S):
            health, urgent = await asyncio.gather(
                self._probe([HEALTH_CHECK], _HEALTH_PAUSE_S, until=started + seconds),
                self._probe(urgent_requests, _URGENT_PAUSE_S, until=started + seconds),
            )
        elapsed_s, cpu_s = time.monotonic() - started, time.process_time() - cpu_before_s
        statuses = self._statuses + Counter(reply.status for reply in urgent)

        batches, compute_ms = await asyncio.to_thread(self._batch_totals)
        self.outcomes[Outcome.FAILED] += sum(reply.status != HTTPStatus.OK for reply in health + urgent)
        self.outcomes.update(
            judge(dialect.decode(reply.body), expected)
            for reply, (_, expected) in zip(urgent, cycle(self._model.examples))
            if reply.status == HTTPStatus.OK
        )
        return {
            "capacity_per_s": self._capacity,
            "answered_per_s": statuses[HTTPStatus.OK] / elapsed_s,
            "refused_per_s": statuses[HTTPStatus.SERVICE_UNAVAILABLE] / elapsed_s,
            "share_of_capacity": statuses[HTTPStatus.OK] / elapsed_s / self._capacity,
            **_latencies("health", health),
            **_latencies("priority_1", urgent),
            "mean_batch_compute_ms": (compute_ms - compute_ms_before) / max(batches - batches_before, 1),
            "rss_when_filled_mib": first_mib,
            "rss_at_end_mib": resident_mib(self._running.process),
            "generator_cores": cpu_s / elapsed_s,
        }

    async def _probe(self, requests: Sequence[bytes], pause_s: float, until: float) -> list[Reply]:
        replies: list[Reply] = []
        while time.monotonic() < until:
            replies.append(await self._connections.exchange(requests[len(replies) % len(requests)]))
            await asyncio.sleep(pause_s)
        return replies

    def _batch_totals(self) -> tuple[int, float]:
        """How many batches have run, and their milliseconds."""
        computes = [entry["compute_infer"] for entry in self._running.statistics()["batch_stats"]]
        return sum(entry["count"] for entry in computes), sum(entry["ns"] for entry in computes) / 1e6


def _latencies(name: str, replies: Sequence[Reply]) -> dict[str, float]:
    latencies_ms = [reply.latency_ms for reply in replies]
    return {f"{name}_p50_ms": median(latencies_ms), f"{name}_max_ms": max(latencies_ms)}
