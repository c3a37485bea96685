import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from benchmarks.experiments.span_sink import receiving_spans
from benchmarks.experiments.traces import is_fair_sample


def test_sink_counts_what_an_exporter_sends() -> None:
    with receiving_spans() as sink:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(sink.endpoint)))
        for name in ("infer mlp", "queue", "infer mlp"):
            provider.get_tracer("test").start_span(name).end()
        provider.shutdown()
    assert sink.span_names() == {"infer mlp": 2, "queue": 1}


@pytest.mark.parametrize(
    ("traced", "requests", "fair"),
    [(950, 100_000, True), (700, 100_000, False), (100_000, 100_000, False), (0, 100, False)],
)
def test_lost_or_unsampled_spans_are_noticed(traced: int, requests: int, fair: bool) -> None:
    assert is_fair_sample(traced, requests) is fair
