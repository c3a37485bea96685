"""Makes an ordinary model folder of the few files that are needed from a repository.

Only data is taken. The folder's `model.toml` is written here, so a repository can't name code to run.
"""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

from platformdirs import user_cache_path

from batchline.hub.address import Address
from batchline.hub.snapshot import Snapshot
from batchline.models.source import SETTINGS_FILE
from batchline.tasks.settings_files import SENTENCE_SETTINGS, SETTINGS
from batchline_protos.errors import SetupError, shown
from batchline_workers.onnx.graph import external_files, read_model

log = logging.getLogger("batchline")

_USUAL_MODELS = ("onnx/model.onnx", "model.onnx")
_GRAPH_FOLDER = "onnx"
"""The graph names its own weight files, so they are kept where none can pass for a setting."""

Files = dict[str, Path]
"""From a name in the folder to the file in the hub's cache."""


def model_folder(address: Address) -> Path:
    snapshot = Snapshot(address)
    model = PurePosixPath(_chosen_model(snapshot))
    files = _graph(snapshot, model)
    for folder in (PurePosixPath(), model.parent):
        files |= _matching(snapshot, SETTINGS, folder)
    if "tokenizer.json" in files and "modules.json" not in files and not _is_classifier(files):
        inherited = _inherited(snapshot)
        # Its own files win, but for this one, where sentence-transformers may keep the length limit.
        files = (
            inherited
            | files
            | {name: inherited[name] for name in inherited.keys() & {"tokenizer_config.json"}}
        )
    settings = {"file": f"{_GRAPH_FOLDER}/{model.name}", "aliases": [address.repository]}
    toml = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    return _linked(address.repository.partition("/")[2], files, toml)


def _chosen_model(snapshot: Snapshot) -> str:
    address = snapshot.address
    models = [file for file in snapshot.files if file.endswith(".onnx")]
    if not models:
        name = address.repository.partition("/")[2]
        raise SetupError(
            f"{address} has no ONNX file; export one with `pip install 'optimum[onnx]'` and "
            f"`optimum-cli export onnx --model {address.repository} {name}`, then use the folder {name}"
        )
    wanted = [address.file] if address.file else models if len(models) == 1 else _USUAL_MODELS
    if chosen := next((file for file in wanted if file in models), None):
        return chosen
    problem = f"has no ONNX file {address.file!r}" if address.file else "has several ONNX files"
    raise SetupError(f"{address} {problem}; name one of {shown(models)}, as in {address}/{models[0]}")


def _graph(snapshot: Snapshot, model: PurePosixPath) -> Files:
    files = {model.name: snapshot.fetch(str(model))}
    try:
        weights = external_files(read_model(files[model.name]))
    except SetupError as error:
        raise SetupError(f"{snapshot.address}/{model}: {error}") from None
    for name in weights:
        place, parts = str(model.parent / name), PureWindowsPath(name)
        if parts.anchor or ".." in parts.parts or place not in snapshot.files:
            raise SetupError(f"{snapshot.address}/{model}: its weights {shown(name)} are not beside it")
        files[name] = snapshot.fetch(place)
    return {f"{_GRAPH_FOLDER}/{name}": file for name, file in files.items()}


def _matching(snapshot: Snapshot, names: Sequence[str], folder: PurePosixPath) -> Files:
    return {
        name: snapshot.fetch(str(folder / name)) for name in names if str(folder / name) in snapshot.files
    }


def _is_classifier(files: Files) -> bool:
    """One that was tuned from an embedding model has none of that model's settings."""
    return "config.json" in files and b"ForSequenceClassification" in files["config.json"].read_bytes()


def _inherited(snapshot: Snapshot) -> Files:
    """A conversion to ONNX often leaves the sentence-transformers files with the original."""
    try:
        if (name := snapshot.base_model()) is None:
            return {}
        base = Snapshot(Address(name))
        return _matching(base, SENTENCE_SETTINGS, PurePosixPath()) if "modules.json" in base.files else {}
    except SetupError as error:
        log.warning("the settings of the base model of %s can't be read: %s", snapshot.address, error)
        return {}


def _linked(name: str, files: Files, settings: str) -> Path:
    """A folder never changes, and appears whole, so that servers can share it."""
    digest = hashlib.sha256(repr((sorted(files.items()), settings)).encode()).hexdigest()[:16]
    folder = user_cache_path("batchline", appauthor=False) / "hub" / digest / name
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    # ONNX Runtime refuses weights whose real folder is not the graph's, and the cache spreads large files
    # over many folders.
    graph = [place for place in files if place.startswith(f"{_GRAPH_FOLDER}/")]
    has_weights = len(graph) > 1
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / name
        for place, file in files.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            try:
                if has_weights and place in graph:
                    (draft / place).hardlink_to(file.resolve())
                else:
                    (draft / place).symlink_to(file)
            except OSError:  # Another file system, or Windows outside developer mode.
                shutil.copyfile(file, draft / place)
        (draft / SETTINGS_FILE).write_text(settings, encoding="utf-8")
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
    return folder
