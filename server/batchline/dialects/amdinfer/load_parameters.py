"""What the parameters of amdinfer's load calls come to, in our terms."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from batchline.options import ModelOptions, checked
from batchline_protos.errors import ForbiddenError, InvalidInputError, SetupError, UnsupportedError, shown

_WORKERS = {"xmodel": {"worker": "xmodel"}, "migraphx": {"worker": "onnx", "device": "migraphx"}}
_OPTIONS = {
    "batch_size": "max_batch_size",
    "batch": "max_batch_size",
    "timeout": "max_delay_ms",
    "threads": "lanes",
}
_OTHERS = ("model", "share", "batchers", "pad_batch")
"""The last two tune what has no counterpart here, and change no answer."""


def refuse_chain(parameters: Mapping[str, object]) -> None:
    if parameters.get("next"):
        raise UnsupportedError(
            "parameter 'next': chains of workers are not supported; join the models with [[steps]] in a "
            "model.toml"
        )


def worker_options(worker: str, parameters: Mapping[str, object]) -> dict[str, object]:
    if worker not in _WORKERS:
        raise UnsupportedError(f"amdinfer's worker {shown(worker)} is not supported, only {list(_WORKERS)}")
    refuse_chain(parameters)
    options: dict[str, object] = dict(_WORKERS[worker])
    for name, value in parameters.items():
        if name in _OPTIONS:
            options[_OPTIONS[name]] = value
            try:
                checked(ModelOptions, options, f"parameter {name!r}")
            except SetupError as error:
                raise InvalidInputError(str(error)) from None
        elif name not in (*_OTHERS, "next"):
            raise InvalidInputError(f"unknown parameter {shown(name)}: expected {[*_OTHERS, *_OPTIONS]}")
    return options


def is_shared(parameters: Mapping[str, object]) -> bool:
    share = parameters.get("share", True)
    if not isinstance(share, bool):
        raise InvalidInputError(f"parameter 'share': expected true or false, got {shown(share)}")
    return share


def served_file(model: object, served: Sequence[Path]) -> Path:
    """The real path of the `model` parameter. Blocks. No refusal tells what exists outside `served`."""
    try:
        path = Path(os.path.realpath(model)) if isinstance(model, str) else None
    except ValueError:
        path = None
    if path is None:
        raise InvalidInputError(f"parameter 'model': expected the path of a model file, got {shown(model)}")
    # After a loop of links, realpath leaves the rest of a path unresolved.
    is_resolved = Path(os.path.realpath(path)) == path
    if not (is_resolved and any(path.is_relative_to(os.path.realpath(root)) for root in served)):
        raise ForbiddenError(
            f"parameter 'model': {shown(model)} is not under a path that `batchline serve` was given"
        )
    if not os.path.isfile(path):  # noqa: PTH113
        raise InvalidInputError(f"parameter 'model': {shown(model)} is not a file")
    return path
