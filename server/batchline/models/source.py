"""Works out which file of one version of a model to serve, with which worker and options."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from batchline.models.bundle import SUFFIX, Bundle, is_bundle
from batchline.options import ModelOptions, checked
from batchline.plugins import WORKERS, Plugins, find_plugins
from batchline.repository.files import contents, named, read_toml
from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError, shown
from batchline_workers.worker import Worker

log = logging.getLogger("batchline")

SETTINGS_FILE = "model.toml"
PYTHON_FILE = "model.py"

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


def source_at(
    path: Path, name: str, given: Mapping[str, object], defaults: Mapping[str, object]
) -> ModelSource:
    """`path` is a model file, a bundle, or the folder that holds one. `given` is the user's word, which beats
    a bundle's; `defaults` are beaten by both."""
    options = checked(ModelOptions, {**defaults, **given}, "options")
    if options.steps:
        return ModelSource(name, path, Worker, options)
    workers = _candidate_workers(options.worker)
    file = _model_file(path, options, workers) if path.is_dir() else path
    if is_bundle(file):
        # In a folder, `file` only picked the bundle.
        given = {key: value for key, value in given.items() if key != "file" or file == path}
        return _from_bundle(Bundle(file), name, given, defaults)
    worker = workers[0] if options.worker else _worker_for(file, workers)
    if worker is None:
        raise SetupError(f"{file}: no worker serves this kind of file; they serve {_suffixes(workers)}")
    return ModelSource(name, file, worker, options)


def read_settings(folder: Path) -> dict[str, object]:
    """Those in its `model.toml`, if it has one."""
    file = named(folder, SETTINGS_FILE)
    if file is None:
        return {}
    settings = read_toml(file)
    checked(ModelOptions, settings, str(file))
    return _anchored(settings, folder)


def model_files(folder: Path, workers: list[type[Worker]] | None = None) -> list[Path]:
    """Those that some worker serves. Of Python files, only `model.py` is a model: others are its helpers."""
    workers = workers or _candidate_workers(None)
    return [
        file
        for file in contents(folder)
        if (_worker_for(file, workers) or file.suffix.lower() == SUFFIX)
        and (file.suffix.lower() != ".py" or file.name.lower() == PYTHON_FILE)
    ]


def holds_only_variants(folder: Path, own: Path) -> bool:
    """As model.onnx and model_int8.onnx are, or net.onnx and net-fp16.onnx."""
    others = [file for file in model_files(folder) if file.suffix.lower() not in (".py", SUFFIX)]
    stems = {file.stem.lower() for file in (own, *others)}
    if re.match(r"model([-_.]|$)", own.stem.lower()):
        return True
    return all(re.match(rf"{re.escape(min(stems, key=len))}([-_.]|$)", stem) for stem in stems)


def graph_folder(folder: Path) -> Path | None:
    """The `onnx` folder of one that is laid out as on the hub, with the settings above the graph."""
    return folder / "onnx" if (folder / "config.json").is_file() and (folder / "onnx").is_dir() else None


def worker_name(worker: type[Worker]) -> str:
    return next(name for name, each in _installed_workers().loaded.items() if each is worker)


def _from_bundle(
    bundle: Bundle, name: str, given: Mapping[str, object], defaults: Mapping[str, object]
) -> ModelSource:
    saved = _anchored(bundle.options, bundle.folder)
    options = checked(ModelOptions, {**defaults, **saved, **bundle.allowed(given)}, str(bundle.path))
    (worker,) = _candidate_workers(options.worker)
    return ModelSource(
        options.name or name, _model_file(bundle.folder, options, [worker]), worker, options, bundle
    )


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, object]:
    return settings | {key: str(folder / settings[key]) for key in _PATHS if key in settings}


def _model_file(folder: Path, options: ModelOptions, workers: list[type[Worker]]) -> Path:
    if options.file:
        file = folder / options.file
        if not file.exists():
            raise SetupError(f"{file}: no such file")
    elif options.worker and not workers[0].suffixes:
        return folder
    else:
        file = _main_file(folder, workers)
    # Triton keeps a model that has external weights as model.onnx/model.onnx.
    return _main_file(file, workers) if file.suffix.lower() == ".onnx" and file.is_dir() else file


def _main_file(folder: Path, workers: list[type[Worker]]) -> Path:
    files = model_files(folder, workers)
    # A script beside a model may be the one that made it.
    files = [file for file in files if file.suffix.lower() != ".py"] or files
    files = [file for file in files if file.stem.lower() == "model"] or files
    if not files and (inner := graph_folder(folder)):
        return _main_file(inner, workers)
    if not files:
        others = shown([file.name for file in contents(folder)])
        raise SetupError(f"{folder} holds no model file ({_suffixes(workers)}), only {others}")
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
