"""What the page polls: a little about every model, and everything about one. Read on the event loop."""

import time
from typing import Any

from batchline.models.descriptions import VERSION
from batchline.models.lifecycle import Entry, State
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.pipelines.pipeline import Pipeline
from batchline_protos.signature import TensorSpec


def page_state(registry: Registry, name: str, version: str) -> dict[str, Any]:
    """An unknown name stands for the first model, and an unknown version for the latest."""
    entries = [entry for _, entry in sorted(registry.entries.items())]
    chosen = registry.entries.get(name) or next(iter(entries), None)
    model = chosen and (chosen.versions.get(version) or registry.models.get(chosen.name))
    return {
        "version": VERSION,
        "seconds": time.monotonic(),
        "live_profiling": registry.profiles is not None,
        "bounds": {
            "seconds": registry.unrouted.total_seconds.bounds,
            "rows": registry.unrouted.batch_rows.bounds,
        },
        "models": [row for entry in entries for row in _rows(entry)],
        "chosen": chosen and {"name": chosen.name, "version": model.version if model else ""},
        "details": model and _details(model),
    }


def _rows(entry: Entry) -> list[dict[str, Any]]:
    """One for each version, or one for an entry that has none."""
    row = {"name": entry.name, "version": "", "state": entry.state.name.lower(), "reason": entry.reason}
    return [row | _serving(entry, model) for model in entry.versions.values()] or [row | {"meters": []}]


def _serving(entry: Entry, model: Model) -> dict[str, Any]:
    placement = model.placement
    working = "updating" if entry.state is State.UPDATING else "ready"
    return {
        "version": model.version,
        "state": working if model.is_ready else "unavailable",
        "device": placement.device,
        "emulated": placement.emulated,
        "fallback": placement.fallback,
        "meters": [_meter(part) for part in reversed(model.parts()) if part.observer.name],
    }


def _meter(model: Model) -> dict[str, Any]:
    observer = model.observer
    return {
        "name": observer.name,
        "queue_depth": model.scheduler.queue_depth,
        "answered": observer.outcomes["success"],
        "failed": observer.failures.count,
        "batch_rows": observer.batch_rows.total().sum,
        "batches": observer.batch_rows.cumulative_counts(),
        "latencies": observer.total_seconds.cumulative_counts(),
    }


def _details(model: Model) -> dict[str, Any]:
    facts, task = model.facts, model.front and model.front.task
    return {
        "platform": facts.platform,
        "inputs": list(map(_tensor, facts.signature.inputs)),
        "outputs": list(map(_tensor, facts.signature.outputs)),
        "verdict": str(facts.verdict),
        "steps": [step.model for step in model.options.steps] if isinstance(model, Pipeline) else [],
        "task": task and {"takes": task.takes, "gives": task.gives, "details": dict(task.details)},
        "lack": model.front.lack if model.front else "",
        "placement": model.placement,
    }


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "datatype": spec.datatype_text,
        "shape": spec.shape_text,
        "sizes": spec.wire_shape,
        "optional": spec.optional,
    }
