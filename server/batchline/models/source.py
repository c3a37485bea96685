"""Works out from a path which file to serve, under what name, with which worker and options."""

import logging
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from batchline.models.bundle import SUFFIX, Bundle, is_bundle
from batchline.options import ModelOptions, checked
from batchline.plugins import WORKERS, Plugins, find_plugins
from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError
from batchline_workers.worker import Worker

log = logging.getLogger("batchline")

_PATHS = ("sample", "cache_dir")
"""The options that, in `model.toml`, are relative to its folder."""


@dataclass(frozen=True)
class ModelSource:
    name: str
    path: Path
    worker: type[Worker]
    """Means nothing for a pipeline, which is a model whose options have steps."""
    options: ModelOptions
    bundle: Bundle | None = None
    version: str = "1"
    declared: Declaration = field(default_factory=Declaration)

    @property
    def shown_path(self) -> Path:
        return self.bundle.path if self.bundle else self.path


def find_model(path: Path, overrides: Mapping[str, object]) -> ModelSource:
    """`path` is a model file, a bundle or a model folder. `overrides` beat the folder's `model.toml`."""
    if not path.exists():
        raise SetupError(f"{path}: no such file or folder")
    in_folder = path.is_dir()
    saved = _read_settings(path) if in_folder else {}
    options = checked(ModelOptions, {**saved, **overrides}, "options")
    # Links are left alone: in a hub's cache they lead to files that are named by their hash.
    absolute = Path(os.path.abspath(path))  # noqa: PTH100
    name = options.name or (absolute.name if in_folder else absolute.stem)
    if options.steps:
        return ModelSource(name, path, Worker, options)
    workers = _candidate_workers(options.worker)
    file = _model_file(path, options, workers) if in_folder else path
    if is_bundle(file):
        given = {key: value for key, value in saved.items() if key != "file"} | dict(overrides)
        return _from_bundle(Bundle(file), name, given)
    worker = workers[0] if options.worker else _worker_for(file, workers)
    if worker is None:
        raise SetupError(f"{file}: no worker serves this kind of file; they serve {_suffixes(workers)}")
    return ModelSource(name, file, worker, options)


def worker_name(worker: type[Worker]) -> str:
    return next(name for name, each in _installed_workers().loaded.items() if each is worker)


def _from_bundle(bundle: Bundle, name: str, overrides: Mapping[str, object]) -> ModelSource:
    saved = _anchored(bundle.options, bundle.folder)
    options = checked(ModelOptions, saved | bundle.allowed(overrides), str(bundle.path))
    (worker,) = _candidate_workers(options.worker)
    return ModelSource(
        options.name or name, _model_file(bundle.folder, options, [worker]), worker, options, bundle
    )


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, object]:
    return settings | {key: str(folder / settings[key]) for key in _PATHS if key in settings}


def _read_settings(folder: Path) -> dict[str, object]:
    for file in folder.iterdir():
        if file.name.lower() == "model.toml":
            try:
                settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            except ValueError as error:
                raise SetupError(f"{file} is not valid TOML in UTF-8: {error}") from None
            checked(ModelOptions, settings, str(file))
            return _anchored(settings, folder)
    return {}


def _model_file(folder: Path, options: ModelOptions, workers: list[type[Worker]]) -> Path:
    if options.file:
        if not (folder / options.file).exists():
            raise SetupError(f"{folder / options.file}: no such file")
        return folder / options.file
    if options.worker and not workers[0].suffixes:
        return folder
    files = [
        file
        for file in sorted(folder.iterdir())
        if (_worker_for(file, workers) or file.suffix.lower() == SUFFIX) and not file.name.startswith(".")
    ]
    files = [file for file in files if file.stem.lower() == "model"] or files
    if not files:
        raise SetupError(f"{folder} holds no model file ({_suffixes(workers)})")
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise SetupError(f"{folder} holds several models ({names}); name one, or set `file` in model.toml")
    return files[0]


def _candidate_workers(name: str | None) -> list[type[Worker]]:
    workers = _installed_workers()
    if name is None:
        return list(workers.loaded.values())
    if name in workers.loaded:
        return [workers.loaded[name]]
    raise SetupError(
        workers.broken.get(name, f"no worker is named {name!r}; there are {list(workers.loaded)}")
    )


def _worker_for(file: Path, workers: list[type[Worker]]) -> type[Worker] | None:
    return next((worker for worker in workers if file.suffix.lower() in worker.suffixes), None)


def _suffixes(workers: list[type[Worker]]) -> str:
    return ", ".join(suffix for worker in workers for suffix in worker.suffixes)


@cache
def _installed_workers() -> Plugins:
    def worker_class(name: str, candidate: object) -> type[Worker]:
        if not (isinstance(candidate, type) and issubclass(candidate, Worker)):
            raise TypeError(f"{name} is not a subclass of batchline.Worker")
        return candidate

    workers = find_plugins(WORKERS, worker_class)
    for message in workers.broken.values():
        log.warning("%s", message)
    return workers
