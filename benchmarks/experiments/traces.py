"""What `w1` loses when one request in a hundred is traced."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.comparison import Effort, compare
from benchmarks.experiments.plain import AGAINST_PLAIN
from benchmarks.experiments.span_sink import receiving_spans
from benchmarks.processes import Command
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment

SHARE = 0.01


def run(effort: Effort) -> Iterator[Report]:
    answered: list[int] = []
    with receiving_spans() as sink:
        ours = _traced_to(sink.endpoint)
        report = compare(AGAINST_PLAIN, effort, ours, lambda running: answered.append(running.successes()))
    # The server sends its last spans as it stops.
    (requests,), traced = answered, sink.span_names()[f"infer {AGAINST_PLAIN.model.name}"]
    report.notes.append(f"Spans arrived for {traced:,} of {requests:,} requests: {traced / requests:.2%}.")
    if not is_fair_sample(traced, requests):
        report.faults.append(f"spans should have arrived for {SHARE:.0%} of the requests")
    yield report


def is_fair_sample(traced: int, requests: int) -> bool:
    """Within five standard deviations of the expected count."""
    expected = requests * SHARE
    return traced > 0 and abs(traced - expected) <= 5 * math.sqrt(expected)


def _traced_to(endpoint: str) -> Batchline:
    variables = {
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "none",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": str(SHARE),
    }

    @dataclass(frozen=True)
    class Traced(Batchline):
        name = f"Batchline tracing {SHARE:.0%}"

        def prepare(self, deployment: Deployment) -> Command:
            return replace(super().prepare(deployment), variables=variables)

    return Traced()
