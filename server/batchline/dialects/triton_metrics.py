"""Triton's `nv_inference_*` metrics, which are the observers' counts under other names."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from batchline.models.descriptions import statistics_of
from batchline.models.registry import Registry

_LABELS = ["model", "version"]
_COUNTERS = {
    "request_success": "Requests that were answered.",
    "count": "Rows of the requests that were answered.",
    "exec_count": "Batches that ran to the end.",
    "request_duration_us": "Microseconds of answered requests, from being read to the reply.",
    "queue_duration_us": "Microseconds of answered requests, from being read to being run.",
    "compute_input_duration_us": "Always 0: joining inputs is timed with the run.",
    "compute_infer_duration_us": "Microseconds of answered requests, in the run of their batch.",
    "compute_output_duration_us": "Always 0: sharing out outputs is timed with the run.",
}
_REASONS = {"unavailable": "REJECTED", "expired": "REJECTED", "cancelled": "CANCELED", "error": "BACKEND"}


class TritonCollector(Collector):
    """Its counters are untyped, because OpenMetrics allows no counter whose name lacks `_total`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        counters = {
            name: UnknownMetricFamily(f"nv_inference_{name}", description, labels=_LABELS)
            for name, description in _COUNTERS.items()
        }
        failures = UnknownMetricFamily(
            "nv_inference_request_failure", "Requests that failed.", labels=[*_LABELS, "reason"]
        )
        pending = GaugeMetricFamily(
            "nv_inference_pending_request_count", "Requests that are waiting.", labels=_LABELS
        )
        for model in self._registry.served():
            own, statistics = [model.name, model.version], statistics_of(model)
            phases = statistics["inference_stats"]
            counters["request_success"].add_metric(own, phases["success"]["count"])
            counters["count"].add_metric(own, statistics["inference_count"])
            counters["exec_count"].add_metric(own, statistics["execution_count"])
            counters["request_duration_us"].add_metric(own, phases["success"]["ns"] // 1000)
            for phase in ("queue", "compute_input", "compute_infer", "compute_output"):
                counters[f"{phase}_duration_us"].add_metric(own, phases[phase]["ns"] // 1000)
            by_reason: Counter[str] = Counter()
            for outcome, count in model.observer.outcomes.items():
                if outcome != "success":
                    by_reason[_REASONS.get(outcome, "OTHER")] += count
            for reason, count in by_reason.items():
                failures.add_metric([*own, reason], count)
            pending.add_metric(own, model.scheduler.queue_depth)
        yield from (*counters.values(), failures, pending)
