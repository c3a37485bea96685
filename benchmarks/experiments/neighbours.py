"""Whether one caller's request can fail another's, or change its answer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from threading import Barrier
from typing import TypeVar

import numpy as np

from benchmarks.answers import Outcome, check, difference, judge
from benchmarks.client import Client
from benchmarks.comparison import Effort
from benchmarks.dialects import Transport
from benchmarks.models import MINILM_EVEN, MINILM_QUANTIZED, Tensors
from benchmarks.peers.mosec import Mosec
from benchmarks.peers.triton import Triton
from benchmarks.report import Report, Row
from benchmarks.servers import Batchline, Running, Server, serving

T = TypeVar("T")

_CALLERS = 8
_UNKNOWN_TOKEN = 1_000_000
_WAIT_MS = 50

# An idle Batchline runs a request at once, so it is also tried with a delay that makes requests meet.
_BATCHLINES = (Batchline(), Batchline(max_batch_size=_CALLERS, max_delay_ms=_WAIT_MS))
_PEERS = (Mosec(batch=_CALLERS, wait_ms=_WAIT_MS), Triton(batch=_CALLERS, wait_ms=_WAIT_MS))


def run(effort: Effort) -> Iterator[Report]:
    volleys = effort.rounds * _CALLERS
    ours, theirs = ([_with_bad_token(server, volleys) for server in side] for side in (_BATCHLINES, _PEERS))
    faults = [
        f"{row['server']}: the bad request did not fail alone"
        for row in ours
        if row["innocent_failed"] or row["innocent_wrong"] or row["bad_answered"]
    ]
    yield Report(f"One bad token among {_CALLERS} concurrent MiniLM requests", ours + theirs, faults)

    rows = [_with_quantized_model(server, effort.rounds) for server in _BATCHLINES]
    faults = [f"{row['server']}: answers depend on other callers" for row in rows if row["changed"]]
    yield Report("Quantized MiniLM, concurrent answers against lone ones", rows, faults)


def _with_bad_token(server: Server, volleys: int) -> Row:
    innocent: Counter[Outcome] = Counter()
    bad_answered = 0
    with serving(server, MINILM_EVEN, Transport.JSON) as running:
        callers = list(zip(_clients(running), MINILM_EVEN.examples[:_CALLERS], strict=False))
        for volley in range(volleys):
            culprit = volley % _CALLERS
            outcomes = _at_once(
                [
                    partial(check, client, _spoil(request) if place == culprit else request, expected)
                    for place, (client, (request, expected)) in enumerate(callers)
                ]
            )
            bad_answered += outcomes.pop(culprit) is not Outcome.FAILED
            innocent.update(outcomes)
    return {
        "server": str(server),
        "innocent": innocent.total(),
        "innocent_failed": innocent[Outcome.FAILED],
        "innocent_wrong": innocent[Outcome.WRONG],
        "bad_answered": bad_answered,
    }


def _with_quantized_model(server: Server, volleys: int) -> Row:
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    with serving(server, MINILM_QUANTIZED, Transport.JSON) as running:
        calls = [
            partial(client.infer, request)
            for client, (request, _) in zip(_clients(running), MINILM_QUANTIZED.examples, strict=False)
        ]
        alone = [call() for call in calls]
        for _ in range(volleys):
            pairs += zip(_at_once(calls), alone, strict=True)
    return {
        "server": str(server),
        "answers": len(pairs),
        "changed": sum(judge(*pair) is Outcome.WRONG for pair in pairs),
        "largest_difference": max(difference(*pair) for pair in pairs),
    }


def _clients(running: Running) -> Iterator[Client]:
    """REST and gRPC by turns; mosec has only REST."""
    transports = cycle([Transport.JSON, Transport.GRPC])
    return (running.server.client(running.deployment, transport) for transport in transports)


def _spoil(request: Tensors) -> Tensors:
    ids = request["input_ids"].copy()
    ids[0, -1] = _UNKNOWN_TOKEN
    return request | {"input_ids": ids}


def _at_once(calls: Sequence[Callable[[], T]]) -> list[T]:
    start = Barrier(len(calls))

    def call_with_the_rest(call: Callable[[], T]) -> T:
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as callers:
        return list(callers.map(call_with_the_rest, calls))
