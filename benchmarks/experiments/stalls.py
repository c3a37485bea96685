"""Whether other callers' large JSON holds up health checks and small requests."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

import numpy as np
import uvloop

from benchmarks import BenchmarkError
from benchmarks.answers import Outcome, judge
from benchmarks.client import TIMEOUT_S
from benchmarks.comparison import Effort
from benchmarks.dialects import OpenInferenceRest, Transport
from benchmarks.experiments.connections import HEALTH_CHECK, Connections, Reply, serialize
from benchmarks.load import Load
from benchmarks.models import MLP, POOL, TILE, Model, Tensors
from benchmarks.report import Report, Row
from benchmarks.servers import Batchline, Deployment, Running, serving

_LARGE_CALLERS = 2
_PROBE_INTERVAL_S = 0.01
_LEAST_SECONDS = 2
# A row of an image is about 1.3 MB of JSON.
_ROW_COUNTS = (1, 15)
_SMALL = OpenInferenceRest(MLP.name)


@dataclass(frozen=True)
class _WithMlp(Batchline):
    def model_paths(self, deployment: Deployment) -> list[Path]:
        return [deployment.model.path, MLP.path]


def run(effort: Effort) -> Iterator[Report]:
    seconds = max(effort.rounds * effort.seconds, _LEAST_SECONDS)
    cases = [("nothing", POOL, 0)] + [
        (f"large {part}", _with_rows(model, rows), _LARGE_CALLERS)
        for part, model in {"requests": POOL, "replies": TILE}.items()
        for rows in _ROW_COUNTS
    ]
    rows = [{"beside": label} | _measure(model, callers, seconds) for label, model, callers in cases]
    faults = [
        f"beside {row['beside']}: {row['errors']} errors and {row['wrong']} wrong answers"
        for row in rows
        if row["errors"] or row["wrong"]
    ]
    title = (
        f"Milliseconds for health checks and small requests, while {_LARGE_CALLERS} callers move large JSON"
    )
    yield Report(title, rows, faults)


def _with_rows(model: Model, rows: int) -> Model:
    def draw(random: np.random.Generator) -> Tensors:
        return {"x": np.concatenate([model.draw_request(random)["x"] for _ in range(rows)])}

    return replace(model, draw_request=draw)


def _measure(model: Model, callers: int, seconds: int) -> Row:
    small_request, small_answer = MLP.examples[0]
    large_request, large_answer = model.examples[0]
    with serving(_WithMlp(), model, Transport.JSON) as running:
        dialect = running.client.dialect
        message = dialect.encode(large_request)
        reply = running.client.send(message)
        probes = [HEALTH_CHECK, serialize("POST", _SMALL.encode(small_request))]
        load = Load(running, callers)
        # The large callers are another process, so that their own work doesn't delay the probes.
        with ThreadPoolExecutor(1) as background:
            large = background.submit(load.run, seconds) if callers else None
            health, small = uvloop.run(_probe(running, probes, seconds))
    outcomes = Counter(
        judge(_SMALL.decode(each.body), small_answer) for each in small if each.status == HTTPStatus.OK
    )
    outcomes[judge(dialect.decode(reply), large_answer)] += 1
    failures = sum(each.status != HTTPStatus.OK for each in health + small)
    return {
        "mb": max(len(message.body), len(reply)) / 1e6 if large else None,
        "large_per_s": large.result().rate if large else None,
        **_latencies("health", health),
        **_latencies("small", small),
        "errors": failures + (large.result().errors if large else 0),
        "wrong": outcomes[Outcome.WRONG],
    }


async def _probe(running: Running, requests: Sequence[bytes], seconds: int) -> list[list[Reply]]:
    """Sends on schedule: a caller that waited for each answer would meet a long stall only once."""
    calls: list[list[asyncio.Task[Reply]]] = [[] for _ in requests]
    with closing(Connections(running.deployment.http_port)) as connections:
        try:
            async with asyncio.timeout(seconds + TIMEOUT_S), asyncio.TaskGroup() as group:
                until = time.monotonic() + seconds
                while time.monotonic() < until:
                    for request, sent in zip(requests, calls, strict=True):
                        sent.append(group.create_task(connections.exchange(request)))
                        await asyncio.sleep(_PROBE_INTERVAL_S / len(requests))
        except TimeoutError:
            raise BenchmarkError(f"Batchline left a probe unanswered for {TIMEOUT_S} s") from None
    return [[call.result() for call in sent] for sent in calls]


def _latencies(name: str, replies: Sequence[Reply]) -> Row:
    figures = np.percentile([reply.latency_ms for reply in replies], [50, 99, 100]).tolist()
    return {f"{name}_{label}": figure for label, figure in zip(("p50", "p99", "max"), figures, strict=True)}
