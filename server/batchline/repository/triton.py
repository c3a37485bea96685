"""Turns Triton's ModelConfig into our options."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchline.models.source import PYTHON_FILE
from batchline.repository.files import inside, named, read_labels, version_folders
from batchline.repository.peer import PeerConfig, VersionPolicy, unsupported
from batchline.repository.protobuf import as_plain, settings_beyond
from batchline.repository.warmups import read_warmups
from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError, shown
from batchline_protos.schemas import POOL

MESSAGE = "inference.ModelConfig"

_WORKERS = {"onnxruntime": "onnx", "onnxruntime_onnx": "onnx", "python": "python"}
_DATA_TYPES = POOL.FindEnumTypeByName("inference.DataType").values_by_number
_QUEUE_POLICY = "dynamic_batching.default_queue_policy"

_ALWAYS_HONOURED = (
    *("name", "platform", "backend", "version_policy", "max_batch_size", "model_transaction_policy"),
    *("input.name", "input.data_type", "input.dims", "input.optional"),
    *("output.name", "output.data_type", "output.dims", "output.label_filename"),
)
_HONOURED_IN_ENSEMBLES = tuple(
    f"ensemble_scheduling.step.{name}" for name in ("model_name", "model_version", "input_map", "output_map")
)
_HONOURED_IN_MODELS = (
    *("default_model_filename", "model_warmup", "input.reshape", "output.reshape"),
    *("instance_group.name", "instance_group.count", "instance_group.kind"),
    "dynamic_batching.max_queue_delay_microseconds",
    "dynamic_batching.priority_levels",
    "dynamic_batching.default_priority_level",
    f"{_QUEUE_POLICY}.max_queue_size",
    f"{_QUEUE_POLICY}.allow_timeout_override",
)


def read_triton(config: Any, origin: str, folder: Path, *, worker_was_given: bool) -> PeerConfig:
    """A worker that the user names stands in for any backend."""
    _refuse_unsupported(config, origin)
    _check_tensors(config, origin)
    is_ensemble = config.HasField("ensemble_scheduling") or config.platform == "ensemble"
    if is_ensemble:
        options = _pipeline_options(config, origin)
    else:
        if not (config.backend or config.platform) and _is_python(config, folder):
            config.backend = "python"
        backend = config.backend or config.platform
        if backend and backend not in _WORKERS and not worker_was_given:
            kind = "backend" if config.backend else "platform"
            raise unsupported(origin, kind, backend, "onnxruntime, python and ensembles")
        options = {"worker": _WORKERS.get(backend), **_queue_options(config), "lanes": _lanes(config)}
        if not backend or _WORKERS.get(backend) == "onnx":
            options |= _onnx_options(config, origin)
    plain = as_plain(config)
    labels = {
        output.name: read_labels(inside(folder, output.label_filename, "label_filename"))
        for output in config.output
        if output.label_filename
    }
    return PeerConfig(
        origin,
        config.name,
        file="" if is_ensemble else config.default_model_filename,
        options={name: value for name, value in options.items() if value},
        policy=_version_policy(config.version_policy, origin),
        declared=Declaration(plain, labels, () if is_ensemble else read_warmups(plain, origin, folder)),
        ignored=list(dict.fromkeys(settings_beyond(config, set(_honoured(config, is_ensemble))))),
    )


def _honoured(config: Any, is_ensemble: bool) -> Iterator[str]:
    yield from _ALWAYS_HONOURED
    if is_ensemble:
        yield from _HONOURED_IN_ENSEMBLES
        return
    yield from _HONOURED_IN_MODELS
    if config.backend == "python":
        yield from ("parameters", "input.allow_ragged_batch")
    else:
        yield "parameters.intra_op_thread_count"
    if _rejects_on_timeout(config.dynamic_batching.default_queue_policy):
        yield f"{_QUEUE_POLICY}.default_timeout_microseconds"


def _refuse_unsupported(config: Any, origin: str) -> None:
    if config.HasField("sequence_batching"):
        raise SetupError(
            f"{origin}: sequence_batching is not supported; pass the state as inputs and outputs"
        )
    if config.model_transaction_policy.decoupled:
        raise SetupError(f"{origin}: decoupled models are not supported; give one reply to each request")
    for name in ("batch_input", "batch_output"):
        if getattr(config, name):
            raise SetupError(f"{origin}: {name} is not supported; export the model with a batch axis")


def _check_tensors(config: Any, origin: str) -> None:
    if config.max_batch_size < 0:
        raise SetupError(f"{origin}: max_batch_size can't be {config.max_batch_size}; use 0 or more")
    for role in ("input", "output"):
        tensors = getattr(config, role)
        names = [tensor.name for tensor in tensors]
        for tensor in tensors:
            where, dims, reshape = f"{origin}: {role} {shown(tensor.name)}", tensor.dims, tensor.reshape.shape
            if not tensor.name or names.count(tensor.name) > 1:
                raise SetupError(f"{where} needs a name of its own")
            if tensor.data_type not in _DATA_TYPES:
                raise SetupError(f"{where} has data_type {tensor.data_type}; use a name such as TYPE_FP32")
            if any(size < -1 for size in [*dims, *reshape]):
                raise SetupError(f"{where} has a negative size; only -1, for any size, is allowed")
            # With each -1 paired off, the products are equal exactly when the fixed sizes agree.
            if tensor.HasField("reshape") and (
                list(dims).count(-1) != list(reshape).count(-1) or math.prod(dims) != math.prod(reshape)
            ):
                raise SetupError(f"{where} has dims {dims} and reshape {reshape}, which differ in size")


def _is_python(config: Any, folder: Path) -> bool:
    if config.default_model_filename:
        return bool(config.default_model_filename.lower().endswith(".py"))
    places = [folder, *version_folders(folder).values()] if folder.is_dir() else []
    return any(named(place, PYTHON_FILE) for place in places)


def _pipeline_options(config: Any, origin: str) -> dict[str, object]:
    if not config.ensemble_scheduling.step:
        raise SetupError(f"{origin}: an ensemble needs at least one step in ensemble_scheduling")
    steps = [
        {
            "model": step.model_name,
            # Zero is what an unset version reads as.
            "version": step.model_version if step.model_version > 0 else None,
            "inputs": dict(step.input_map),
            "outputs": dict(step.output_map),
        }
        for step in config.ensemble_scheduling.step
    ]
    return {"steps": steps, "outputs": [output.name for output in config.output]}


def _queue_options(config: Any) -> dict[str, object]:
    """Zero is unset, in each of these."""
    batching = config.dynamic_batching
    policy = batching.default_queue_policy
    return {
        "max_batch_size": config.max_batch_size,
        "max_delay_ms": batching.max_queue_delay_microseconds / 1000,
        "max_queue": policy.max_queue_size,
        "queue_timeout_ms": policy.default_timeout_microseconds / 1000 if _rejects_on_timeout(policy) else 0,
        "default_priority": batching.default_priority_level,
        "priority_levels": batching.priority_levels,
    }


def _rejects_on_timeout(policy: Any) -> bool:
    return bool(policy.timeout_action == policy.REJECT)


def _lanes(config: Any) -> int:
    """Zero if no group gives a count."""
    counts = [group.count for group in config.instance_group]
    return sum(count or 1 for count in counts) if any(counts) else 0


def _onnx_options(config: Any, origin: str) -> dict[str, object]:
    groups = config.instance_group
    options: dict[str, object] = {}
    if any(group.kind == group.KIND_GPU for group in groups):
        options |= {"device": "gpu", "fallback": "cpu"}
    elif groups and all(group.kind == group.KIND_CPU for group in groups):
        options["device"] = "cpu"
    if "intra_op_thread_count" in config.parameters:
        threads = config.parameters["intra_op_thread_count"].string_value
        try:
            options["threads"] = int(threads)
        except ValueError:
            raise SetupError(
                f"{origin}: intra_op_thread_count must be a number, not {shown(threads)}"
            ) from None
    return options


def _version_policy(policy: Any, origin: str) -> VersionPolicy:
    if policy.HasField("all"):
        return VersionPolicy(latest=None)
    if policy.HasField("specific") and not policy.specific.versions:
        raise SetupError(f"{origin}: version_policy is specific, but lists no versions")
    return VersionPolicy(policy.latest.num_versions or 1, tuple(policy.specific.versions))
