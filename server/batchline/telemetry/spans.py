"""OpenTelemetry spans: one for each request, with queue and compute children, linked to its batch's."""

import logging
import os
import time
from collections.abc import Sequence
from importlib.metadata import version

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import (
    Link,
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    get_current_span,
    set_span_in_context,
)

from batchline.telemetry.exporting import shut_down, span_processors
from batchline.telemetry.sampling import Presampler
from batchline.telemetry.tracing import CallerHeaders
from batchline_batching.job import Job
from batchline_batching.planner import DEFAULT_MAX_ROWS
from batchline_protos.errors import BatchlineError

# These warn of each malformed header, with which any caller could fill the log.
_HEADER_PARSERS = ("trace.propagation", "trace.span", "baggage", "util.re")
# A caller chooses the id, and spans wait in memory to be sent.
_MAX_ID_LENGTH = 256


class _Timeline:
    """Turns the scheduler's times into wall time. One reading serves a whole request, so its spans abut."""

    def __init__(self) -> None:
        self._offset_ns = time.time_ns() - time.perf_counter_ns()

    def epoch_ns(self, perf_counter: float) -> int:
        return self._offset_ns + round(perf_counter * 1e9)


class OtelTracing:
    def __init__(self) -> None:
        for module in _HEADER_PARSERS:
            logging.getLogger(f"opentelemetry.{module}").setLevel(logging.ERROR)
        defaults = {"service.name": "batchline", "service.version": version("batchline")}
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._presampler = Presampler(sampler)
        self._provider = TracerProvider(
            sampler, resource, shutdown_on_exit=False, id_generator=self._presampler
        )
        # A batch serves many traces, so its span is the root of its own. It is kept whenever one of its
        # requests is, whatever the sampler would say, or links would lead nowhere.
        batch_provider = TracerProvider(
            ALWAYS_ON, resource, shutdown_on_exit=False, span_limits=_batch_limits()
        )
        for processor in span_processors():
            self._provider.add_span_processor(processor)
            batch_provider.add_span_processor(processor)
        self._tracer = self._provider.get_tracer("batchline")
        self._batch_tracer = batch_provider.get_tracer("batchline")

    def drops(self, headers: CallerHeaders) -> bool:
        return self._presampler.drops(headers)

    def begin(
        self, model: str, transport: str, headers: CallerHeaders, received: float
    ) -> "_RequestTrace | None":
        caller = propagate.extract({_text(name): _text(value) for name, value in headers.items()})
        if not get_current_span(caller).get_span_context().is_valid and self._presampler.drops_orphan(
            headers
        ):
            return None
        timeline = _Timeline()
        span = self._tracer.start_span(
            f"infer {model}".strip(),
            caller,
            SpanKind.SERVER,
            {"batchline.model": model, "batchline.transport": transport},
            start_time=timeline.epoch_ns(received),
        )
        if not span.get_span_context().trace_flags.sampled:
            return None
        return _RequestTrace(self._batch_tracer, span, timeline, received)

    def batch_ran(
        self, model: str, jobs: Sequence[Job], rows: int, started: float, finished: float, failed: bool
    ) -> None:
        traces: list[_RequestTrace] = [job.trace for job in jobs if job.trace]
        if not traces:
            return
        timeline = _Timeline()
        span = self._batch_tracer.start_span(
            f"batch {model}",
            Context(),
            attributes={
                "batchline.model": model,
                "batchline.batch.rows": rows,
                "batchline.batch.requests": len(jobs),
            },
            links=[Link(trace.span.get_span_context()) for trace in traces],
            start_time=timeline.epoch_ns(started),
        )
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end(timeline.epoch_ns(finished))
        for trace in traces:
            trace.ran_in(span, started, finished)

    def close(self) -> None:
        shut_down(self._provider)


class _RequestTrace:
    """The children are made at the end, from recorded times, so no span is ever open on a lane."""

    def __init__(self, tracer: Tracer, span: Span, timeline: _Timeline, received: float) -> None:
        self.span = span
        self._tracer = tracer
        self._timeline = timeline
        self._received = received
        self._batches: list[Link] = []
        self._started = self._finished = 0.0

    def step(self, model: str, received: float) -> "_RequestTrace":
        span = self._tracer.start_span(
            f"step {model}",
            set_span_in_context(self.span),
            attributes={"batchline.model": model},
            start_time=self._timeline.epoch_ns(received),
        )
        return _RequestTrace(self._tracer, span, self._timeline, received)

    def ran_in(self, batch: Span, started: float, finished: float) -> None:
        """A request that was split or retried runs in several batches. One may outlast it."""
        if not self.span.is_recording():
            return
        self._started = min(self._started, started) if self._batches else started
        self._finished = max(self._finished, finished)
        self._batches.append(Link(batch.get_span_context()))
        self.span.add_link(batch.get_span_context())

    def end(self, error: BatchlineError | None, request_id: str) -> dict[str, str]:
        context = set_span_in_context(self.span)
        if self._batches:
            self._child("queue", context, self._received, self._started, ())
            self._child("compute", context, self._started, self._finished, self._batches)
        self.span.set_attribute("batchline.outcome", error.outcome if error else "success")
        if request_id:
            self.span.set_attribute("batchline.request.id", request_id[:_MAX_ID_LENGTH])
        if error:
            self.span.set_status(StatusCode.ERROR, str(error))
        self.span.end(self._timeline.epoch_ns(time.perf_counter()))
        headers: dict[str, str] = {}
        propagate.inject(headers, context)
        return headers

    def _child(self, name: str, parent: Context, start: float, end: float, links: Sequence[Link]) -> None:
        epoch_ns = self._timeline.epoch_ns
        self._tracer.start_span(name, parent, links=links, start_time=epoch_ns(start)).end(epoch_ns(end))


def _batch_limits() -> SpanLimits:
    """A batch has a link for each request, and the SDK's default would keep 128."""
    return SpanLimits(max_links=None if os.environ.get("OTEL_SPAN_LINK_COUNT_LIMIT") else DEFAULT_MAX_ROWS)


def _text(field: str | bytes) -> str:
    return field if isinstance(field, str) else field.decode("latin-1")
