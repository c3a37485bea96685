"""Sends spans where the environment says. A collector that is away costs spans, and nothing else."""

import logging
import os
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_FLUSH_SECONDS = 5
_ADVICE = "check OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_PROTOCOL"


def span_processors() -> list[BatchSpanProcessor]:
    """Raises SetupError."""
    names = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().split(",")
    return [
        BatchSpanProcessor(_Reporting(_exporter(name)))
        for name in dict.fromkeys(map(str.strip, names))
        if name not in ("", "none")
    ]


def shut_down(provider: TracerProvider) -> None:
    """The SDK would wait 30 s for each collector, which is all the time that a pod has to stop."""
    flushing = threading.Thread(target=provider.shutdown, name="span-flush", daemon=True)
    flushing.start()
    flushing.join(_FLUSH_SECONDS)
    if flushing.is_alive():
        log.warning("the trace collector did not take the last spans in %d s; %s", _FLUSH_SECONDS, _ADVICE)


class _Reporting(SpanExporter):
    """Logs when an outage begins and ends. The library gives its reason, and is then kept quiet."""

    def __init__(self, inner: SpanExporter) -> None:
        self._inner = inner
        self._is_failing = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._inner.export(spans)
        if (is_failing := result is SpanExportResult.FAILURE) != self._is_failing:
            self._is_failing = is_failing
            level = logging.CRITICAL if is_failing else logging.NOTSET
            logging.getLogger("opentelemetry.exporter").setLevel(level)
            if is_failing:
                log.warning(
                    "the trace collector takes no spans, so they are dropped until it does; %s", _ADVICE
                )
            else:
                log.warning("the trace collector takes spans again")
        return result

    def shutdown(self) -> None:
        self._inner.shutdown()


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = (
            (
                os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
                or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
                or "http/protobuf"
            )
            .strip()
            .lower()
        )
        if protocol not in _OTLP_EXPORTERS:
            raise SetupError(
                f"the OTLP protocol {protocol!r} is not supported; use {' or '.join(_OTLP_EXPORTERS)}"
            )
        name = _OTLP_EXPORTERS[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise SetupError(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed; use otlp or console")
