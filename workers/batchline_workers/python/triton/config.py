"""A model's configuration as its own code reads and completes it."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeAlias

from batchline_protos.declaration import Reshape, declared_shape
from batchline_protos.errors import SetupError

Config: TypeAlias = dict[str, Any]

# Triton writes out every field that is not a message, and models index them without looking.
_TENSOR_DEFAULTS: Config = {"dims": [], "is_shape_tensor": False, "is_non_linear_format_io": False}
_ITEM_DEFAULTS: dict[str, Config] = {
    "input": _TENSOR_DEFAULTS | {"format": "FORMAT_NONE", "allow_ragged_batch": False, "optional": False},
    "output": _TENSOR_DEFAULTS | {"label_filename": ""},
    "instance_group": {
        "kind": "KIND_CPU",
        "count": 1,
        "gpus": [],
        "secondary_devices": [],
        "profile": [],
        "passive": False,
        "host_policy": "",
    },
}
_BATCHING_DEFAULTS: Config = {
    "preferred_batch_size": [],
    "max_queue_delay_microseconds": 0,
    "preserve_ordering": False,
    "priority_levels": 0,
    "default_priority_level": 0,
    "priority_queue_policy": {},
}
_DEFAULTS: Config = {
    "platform": "",
    "backend": "python",
    "runtime": "",
    "version_policy": {"latest": {"num_versions": 1}},
    "max_batch_size": 0,
    "input": [],
    "output": [],
    "batch_input": [],
    "batch_output": [],
    "optimization": {
        "priority": "PRIORITY_DEFAULT",
        "input_pinned_memory": {"enable": True},
        "output_pinned_memory": {"enable": True},
        "gather_kernel_buffer_threshold": 0,
        "eager_batching": False,
    },
    "cc_model_filenames": {},
    "metric_tags": {},
    "parameters": {},
    "model_warmup": [],
}


def with_defaults(config: Mapping[str, Any], name: str, file_name: str) -> Config:
    """A copy that shares nothing with `config`."""
    own = {"name": name, "instance_group": [{"name": name}], "default_model_filename": file_name}
    full = _filled(config, own | _DEFAULTS)
    for key, defaults in _ITEM_DEFAULTS.items():
        full[key] = [_filled(item, defaults) for item in full[key]]
    for index, group in enumerate(full["instance_group"]):
        group["name"] = group.get("name") or f"{name}_{index}"
    if "dynamic_batching" in full:
        full["dynamic_batching"] = _filled(full["dynamic_batching"], _BATCHING_DEFAULTS)
    return full


def _filled(given: Mapping[str, Any], defaults: Config) -> Config:
    """In protobuf, an empty value is the same as none."""
    return deepcopy(
        {**defaults, **{key: value for key, value in given.items() if value or key not in defaults}}
    )


def reshapes(config: Config, role: str) -> dict[str, Reshape]:
    """By name, for the inputs or outputs that have one. Callers see `dims`, and the model the other shape."""
    found = {}
    for tensor in config[role]:
        if "reshape" in tensor:
            outer = declared_shape(config, tensor["dims"])
            inner = declared_shape(config, tensor["reshape"].get("shape", ()))
            found[tensor["name"]] = Reshape(outer, inner) if role == "input" else Reshape(inner, outer)
    return found


def refuse_unsupported(config: Mapping[str, Any]) -> None:
    refusals = {
        "decoupled replies (model_transaction_policy); return one response for each request": (
            using_decoupled_model_transaction_policy(config)
        ),
        "sequences (sequence_batching); have the caller send the state": "sequence_batching" in config,
        "batch_input or batch_output; work them out from the requests in `execute`": (
            config.get("batch_input") or config.get("batch_output")
        ),
        "EXECUTION_ENV_PATH; install the model's packages beside Batchline, and remove that parameter": (
            "EXECUTION_ENV_PATH" in config.get("parameters", ())
        ),
    }
    for refusal, applies in refusals.items():
        if applies:
            raise SetupError(f"Batchline does not support {refusal}")


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config, "input", name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config, "output", name)


def _named(config: Config, role: str, name: str) -> Config | None:
    return next((tensor for tensor in config.get(role, ()) if tensor["name"] == name), None)


class ModelConfig:
    """What `auto_complete_config` is given. It may add to the configuration, but not contradict it."""

    def __init__(self, model_config: str) -> None:
        self._config: Config = json.loads(model_config)

    def __str__(self) -> str:
        return json.dumps(self._config)

    def as_dict(self) -> Config:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (given := self._config["max_batch_size"]) > max_batch_size:
            raise ValueError(f"max_batch_size is {given} in the config, but the model takes {max_batch_size}")
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        self._config["model_transaction_policy"] = {
            **transaction_policy_dict,
            **self._config.get("model_transaction_policy", {}),
        }

    def add_input(self, input: Config) -> None:
        self._add("input", input)

    def add_output(self, output: Config) -> None:
        self._add("output", output)

    def _add(self, role: str, tensor: Config) -> None:
        if missing := [key for key in ("name", "data_type", "dims") if key not in tensor]:
            raise ValueError(f"an {role} needs {' and '.join(missing)}, got {tensor}")
        tensor = {**tensor, "dims": list(tensor["dims"])}
        known = _named(self._config, role, tensor["name"])
        if known is None:
            self._config[role].append(tensor)
            return
        for key in ("data_type", "dims"):
            if known.get(key) and known[key] not in ("TYPE_INVALID", tensor[key]):
                raise ValueError(
                    f"{role} {tensor['name']!r} has {key} {known[key]} in the config, "
                    f"but {tensor[key]} in the model"
                )
        known |= tensor
