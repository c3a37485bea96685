"""Presents the observers' counts to Prometheus, at the time of a scrape."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from batchline.models.model import Model
from batchline.models.registry import Registry

_LABELS = ["model", "version"]
_HISTOGRAMS = {
    "batch_rows": ("batchline_batch_size", "Rows in each batch that ran to the end."),
    "total_seconds": (
        "batchline_request_duration_seconds",
        "Answered requests: from being read to the reply.",
    ),
    "queue_seconds": ("batchline_queue_duration_seconds", "Answered requests: from being read to being run."),
    "compute_seconds": ("batchline_compute_duration_seconds", "Answered requests: the run of their batch."),
}


def metrics_registry(registry: Registry) -> CollectorRegistry:
    metrics = CollectorRegistry()
    metrics.register(_ModelCollector(registry))
    ProcessCollector(registry=metrics)
    return metrics


class _ModelCollector(Collector):
    """Must be scraped on the event loop, which owns the counts."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        served = self._registry.served()
        models = [part for model in served for part in model.parts() if part.observer.name]
        requests = CounterMetricFamily(
            "batchline_requests", "Inference requests, by how they ended.", labels=[*_LABELS, "outcome"]
        )
        for observer in [*(model.observer for model in models), self._registry.unrouted]:
            for outcome, count in observer.outcomes.items():
                if count or observer.name:
                    requests.add_metric([observer.name, observer.version, outcome], count)
        rows = CounterMetricFamily(
            "batchline_rows", "Rows of the requests that were answered.", labels=_LABELS
        )
        depth = GaugeMetricFamily("batchline_queue_depth", "Requests that are waiting.", labels=_LABELS)
        capacity = GaugeMetricFamily(
            "batchline_queue_capacity", "Most requests that may wait.", labels=_LABELS
        )
        for model in models:
            rows.add_metric([model.observer.name, model.version], model.observer.rows)
            depth.add_metric([model.observer.name, model.version], model.scheduler.queue_depth)
            capacity.add_metric([model.observer.name, model.version], model.options.max_queue)
        yield from (requests, rows, depth, capacity, _readiness(self._registry))
        yield from _placements(served)
        for attribute, (name, description) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(name, description, labels=_LABELS)
            for model in models:
                histogram = getattr(model.observer, attribute)
                bounds = _bucket_labels(tuple(histogram.bounds))
                buckets = list(zip(bounds, histogram.cumulative_counts(), strict=True))
                family.add_metric([model.observer.name, model.version], buckets, histogram.total().sum)
            yield family


@cache
def _bucket_labels(bounds: tuple[float, ...]) -> list[str]:
    return [*map(floatToGoString, bounds), "+Inf"]


def _readiness(registry: Registry) -> Metric:
    """Leaves out a model that is unloaded or on its first load, so that 0 always means a fault."""
    ready = GaugeMetricFamily(
        "batchline_model_ready", "1 if the model can answer, and 0 if it should and can't.", labels=_LABELS
    )
    for entry in registry.entries.values():
        for version, model in entry.versions.items():
            ready.add_metric([entry.name, version], model.is_ready)
        if entry.reason and not entry.versions:
            ready.add_metric([entry.name, ""], 0)
    return ready


def _placements(models: list[Model]) -> list[Metric]:
    offload = GaugeMetricFamily(
        "batchline_offload_ratio",
        "The share of the arithmetic that is not on the CPU, by the device that serves now.",
        labels=[*_LABELS, "device", "requested", "emulated"],
    )
    labels = [*_LABELS, "device"]
    active = GaugeMetricFamily(
        "batchline_fallback_active", "1 while the CPU stands in for this device.", labels=labels
    )
    fallbacks = CounterMetricFamily(
        "batchline_fallbacks", "How often the CPU has taken over from this device.", labels=labels
    )
    uncompiled = CounterMetricFamily(
        "batchline_uncompiled_batches",
        "Batches that the CPU ran because this device had nothing compiled for their shapes.",
        labels=labels,
    )
    for model in models:
        own, now = [model.observer.name, model.version], model.placement
        offload.add_metric([*own, now.device, now.requested, str(now.emulated).lower()], now.offload)
        if state := now.fallback:
            active.add_metric([*own, state.device], state.active)
            fallbacks.add_metric([*own, state.device], state.count)
            uncompiled.add_metric([*own, state.device], state.uncompiled_batches)
    return [offload, active, fallbacks, uncompiled]
