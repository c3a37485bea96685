"""Reads the configs of AMD's inference server, as TOML or in its own kind of config.pbtxt."""

import re
from collections.abc import Mapping
from typing import Any

from batchline.repository.peer import PeerConfig, VersionPolicy, unsupported
from batchline.repository.protobuf import as_plain, parse_text
from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError

_WORKERS = {"onnx_onnxv1": "onnx", "vitis_xmodel": "xmodel"}
_MARKS = re.compile(rf"""^[^#\n]*(\bdatatype\s*:\s*["']|["']({"|".join(_WORKERS)})["'])""", re.MULTILINE)


def is_amdinfer_text(text: str) -> bool:
    """Triton's config has the same file name, but neither `datatype` nor these platforms."""
    return bool(_MARKS.search(text))


def is_amdinfer_toml(table: Mapping[str, Any]) -> bool:
    """A model may keep a config.toml of its own."""
    return "platform" in table or "models" in table


def parse_amdinfer_text(text: str, origin: str) -> dict[str, Any]:
    return as_plain(parse_text("inference.AmdinferConfig", text, origin))


def read_amdinfer(table: Mapping[str, Any], origin: str, *, worker_was_given: bool) -> PeerConfig:
    """The tensors that it lists are ignored: their names need not be the model's, which knows its own."""
    stages = table.get("models", [table])
    if not (isinstance(stages, list) and stages and all(isinstance(stage, dict) for stage in stages)):
        raise SetupError(f"{origin}: `models` must be tables, each headed [[models]]")
    if len(stages) > 1:
        raise SetupError(
            f"{origin}: amdinfer's ensembles ([[models]]) are not supported; give each stage a model folder, "
            "and join them with [[steps]] in a model.toml"
        )
    (stage,) = stages
    name, platform, file = (str(stage.get(key, "")) for key in ("name", "platform", "id"))
    if platform not in _WORKERS and not worker_was_given:
        raise unsupported(origin, "platform", platform, " and ".join(_WORKERS))
    return PeerConfig(
        origin,
        name,
        file,
        options={} if worker_was_given else {"worker": _WORKERS[platform]},
        policy=VersionPolicy(latest=None),
        declared=Declaration(lenient=True),
        ignored=[key for key, value in stage.items() if value and key not in ("name", "platform", "id")],
    )
