"""The protocol's descriptions of the server and its models: plain data that suits JSON and protobuf alike."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.telemetry.histogram import Tally
from batchline_protos.codecs.rest_reply import encode_request
from batchline_protos.messages import Parameters
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import TensorSpec
from batchline_workers.devices.providers import find_provider, is_installed

VERSION = version("batchline")
_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "parameters",
    "schedule_policy",
    "statistics",
]
_CONTROL_EXTENSIONS = ["model_repository", "model_repository(unload_dependents)"]


def server_metadata(allows_control: bool) -> dict[str, Any]:
    # amdinfer's callers look for these before they load an xmodel, or an ONNX model for an AMD GPU.
    backends = ["vitis", *["migraphx"] * is_installed(find_provider("migraphx"))]
    return {
        "name": "batchline",
        "version": VERSION,
        "extensions": _EXTENSIONS + _CONTROL_EXTENSIONS * allows_control + backends,
    }


def model_metadata(
    registry: Registry, name: str, version: str, as_parameters: Callable[[Parameters], object] = dict
) -> dict[str, Any]:
    model = registry.find(name, version)

    def tensor(spec: TensorSpec) -> dict[str, Any]:
        fields = {"name": spec.name, "datatype": spec.datatype, "shape": spec.wire_shape}
        return fields | {"parameters": as_parameters(spec.parameters)} if spec.parameters else fields

    return {
        "name": model.name,
        "versions": [version] if version else [each.version for each in registry.served(name)],
        "platform": model.facts.platform,
        "inputs": [tensor(spec) for spec in model.facts.signature.inputs],
        "outputs": [tensor(spec) for spec in model.facts.signature.outputs],
    }


def model_config(model: Model) -> dict[str, Any]:
    """The model's own config, if it has one, completed from its signature. Unset parts are left out:
    perf_analyzer takes even a null one as set."""
    given = model.facts.config or model.declared.config
    signature, max_rows = model.facts.signature, model.scheduler.max_rows
    max_batch_size = max_rows
    if any(map(given.get, ("max_batch_size", "input", "output"))):
        # This says whether its dims leave out the batch axis, which holds however the model is batched.
        max_batch_size = given["max_batch_size"] and (model.options.max_batch_size or given["max_batch_size"])

    def tensor(role: str, spec: TensorSpec) -> dict[str, Any]:
        own: dict[str, Any] = next((each for each in given.get(role, ()) if each["name"] == spec.name), {})
        dims = spec.wire_shape[1:] if max_batch_size and not spec.optional else spec.wire_shape
        return {
            **own,
            "name": spec.name,
            "data_type": "TYPE_STRING" if spec.datatype == "BYTES" else f"TYPE_{spec.datatype}",
            "dims": own.get("dims") or dims,
        }

    config = {
        **given,
        "name": model.name,
        "platform": given.get("platform") or model.facts.platform,
        "max_batch_size": max_batch_size,
        "input": [tensor("input", spec) | {"optional": spec.optional} for spec in signature.inputs],
        "output": [tensor("output", spec) for spec in signature.outputs],
    }
    if max_rows and max_batch_size and "ensemble_scheduling" not in given:
        delay = {"max_queue_delay_microseconds": round(model.options.max_delay_ms * 1000)}
        config["dynamic_batching"] = given.get("dynamic_batching", {}) | delay
    return config


def sample_request(model: Model) -> bytes | None:
    """A JSON request that the model answers, or None if none is known."""
    facts = model.facts
    inputs = facts.sample
    if inputs is None and facts.platform in ("python", "ensemble"):
        # Such a worker is never run on made-up inputs, so its signature is all there is to go by.
        inputs = sample_inputs(facts.signature)
    if inputs is None or any(
        spec.datatype == "BF16" for spec in facts.signature.inputs + facts.signature.outputs
    ):
        return None
    return encode_request(inputs)


def model_statistics(registry: Registry, name: str = "", version: str = "") -> dict[str, Any]:
    """Of one version, of every version of one model, or of all."""
    named = registry.find(name, version) if name else None
    models = [named] if named and version else registry.served(name)
    return {"model_stats": [statistics_of(model) for model in models]}


def statistics_of(model: Model) -> dict[str, Any]:
    observer = model.observer
    return {
        "name": model.name,
        "version": model.version,
        "last_inference": round(observer.last_answered * 1000),
        "inference_count": observer.rows,
        "execution_count": sum(batches.count for batches in observer.batches.values()),
        "inference_stats": {
            "success": _duration(observer.total_seconds.total()),
            "fail": _duration(observer.failures),
            "queue": _duration(observer.queue_seconds.total()),
            **_compute_phases(observer.compute_seconds.total()),
            "cache_hit": _duration(Tally()),
            "cache_miss": _duration(Tally()),
        },
        "batch_stats": [
            {"batch_size": rows, **_compute_phases(batches)}
            for rows, batches in sorted(observer.batches.items())
        ],
    }


def _compute_phases(compute: Tally) -> dict[str, Any]:
    """Joining inputs and sharing out outputs are not timed apart from the run itself."""
    untimed = _duration(Tally(compute.count))
    return {"compute_input": untimed, "compute_infer": _duration(compute), "compute_output": untimed}


def _duration(seconds: Tally) -> dict[str, int]:
    return {"count": seconds.count, "ns": round(seconds.sum * 1e9)}
