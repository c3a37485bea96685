"""Which models lie under a path, and which versions each has. These block, so they run off the loop."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from batchline.hub.address import local_path
from batchline.models.bundle import stored_name
from batchline.models.source import ModelSource, graph_folder, model_files, read_settings
from batchline.repository.configs import TEXT_CONFIG, TOML_CONFIG, settings_in
from batchline.repository.files import as_unicode, contents, version_folders
from batchline.repository.versions import read_versions
from batchline_protos.errors import SetupError

_FOR_SEVERAL = re.compile("models|model[-_]?(repository|repo|store)", re.IGNORECASE)


def scan(path: Path) -> list[tuple[str, Path]]:
    """The name and path of each model: `path` itself, or what it holds if it is a repository. A broken
    model is listed too. Raises SetupError only if `path` doesn't exist or can't be read."""
    with _reading(path):
        return [(_name(model), model) for model in (_models_in(path) if path.is_dir() else [path])]


def find_versions(path: Path, overrides: Mapping[str, object], config: str = "") -> list[ModelSource]:
    """Those to serve, oldest first. `config` is a caller's ModelConfig in JSON, in place of the folder's own.
    Raises SetupError."""
    with _reading(path):
        return read_versions(path, _own_name(path), overrides, config)


def find_model(path: Path, overrides: Mapping[str, object]) -> ModelSource:
    """The latest version that would be served of a model file, a bundle or a model folder."""
    path = local_path(path)
    found = scan(path)
    if any(model.is_dir() and model != path for _, model in found) and "file" not in overrides:
        raise SetupError(f"{path} is a repository; name one of its models, such as {found[0][1]}")
    return find_versions(path, overrides)[-1]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.exists():
            may_be_on_hub = re.fullmatch(r"[\w-]+/[\w.-]+", path.as_posix()) and not path.parent.exists()
            hint = f"; a model on the hub is written hf://{path.as_posix()}" if may_be_on_hub else ""
            raise SetupError(f"{path}: no such file or folder{hint}")
        yield
    except OSError as error:
        raise SetupError(f"{error.filename or path} can't be read: {error.strerror}") from None


def _models_in(folder: Path) -> list[Path]:
    files = [file for file in model_files(folder) if not os.path.isdir(file)]  # noqa: PTH112
    if settings_in(folder) or graph_folder(folder) or any(file.stem.lower() == "model" for file in files):
        return [folder]
    folders = [each for each in contents(folder) if _is_meant_as_model(each)]
    versions = version_folders(folder).values()
    # The first model in a folder for several must keep its name when a second one comes.
    holds_several = len(files) > 1 or bool(files and _FOR_SEVERAL.fullmatch(_own_name(folder)))
    if all(each in versions and not settings_in(each) for each in folders) and (folders or not holds_several):
        return [folder] if files or _is_meant_as_model(folder) else []
    return sorted(files + folders)


def _is_meant_as_model(path: Path) -> bool:
    """Even one that can't be served, as with a model.plan: its owner will want to hear why."""
    try:
        return path.is_dir() and bool(
            any(
                each.stem.lower() == "model" or each.name.lower() in (TEXT_CONFIG, TOML_CONFIG)
                for each in contents(path)
            )
            or model_files(path)
            or graph_folder(path)
            or any(map(contents, version_folders(path).values()))
        )
    except OSError:
        return True


def _name(model: Path) -> str:
    """A fault in the model is left for `find_versions` to report."""
    with suppress(Exception):
        if name := read_settings(model).get("name") if model.is_dir() else stored_name(model):
            return str(name)
    return _own_name(model)


def _own_name(model: Path) -> str:
    # Links are left alone: in a hub's cache they lead to files that are named by their hash.
    absolute = Path(os.path.abspath(model))  # noqa: PTH100
    return as_unicode(absolute.name if os.path.isdir(model) else absolute.stem)  # noqa: PTH112
