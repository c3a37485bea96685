"""Joins a model's files, its config, its model.toml and the user's flags into a source for each version."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from batchline.models.bundle import is_bundle
from batchline.models.source import ModelSource, holds_only_variants, model_files, read_settings, source_at
from batchline.options import ModelOptions, checked
from batchline.repository.configs import read_config, settings_in
from batchline.repository.files import contents, inside, named, read_labels, version_folders
from batchline.repository.peer import PeerConfig
from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")


def read_versions(
    path: Path, own_name: str, overrides: Mapping[str, object], callers_json: str
) -> list[ModelSource]:
    """`own_name` is the file's stem or the folder's name."""
    in_folder = path.is_dir()
    given = {**(read_settings(path) if in_folder else {}), **overrides}
    name = checked(ModelOptions, given, "options").name or own_name
    if unread := _unread_settings(path):
        _log_once(f"model {name!r}: {unread}")
    peer = PeerConfig()
    if in_folder or callers_json:
        # A lone file has no folder of its own, so a caller's config can name no file beside it.
        peer = read_config(path, own_name, callers_json, worker_was_given="worker" in given)
    if peer.name not in ("", own_name, name):
        raise SetupError(
            f"{peer.origin} names the model {peer.name!r}, but its folder is {own_name!r}; make them the same"
        )
    defaults = dict(peer.options)
    if "device" in given:
        defaults.pop("fallback", None)  # It came with the config's device.
    checked(ModelOptions, defaults, peer.origin)

    present = _present_versions(path, peer, given) if in_folder else {1: path}
    chosen = peer.policy.chosen(list(present))
    if not chosen:
        wanted = list(peer.policy.specific)
        raise SetupError(
            f"{peer.origin}: version_policy asks for {wanted}, but there is only {list(present)}"
        )
    sources = []
    for version in chosen:
        place, file = present[version], {}
        if in_folder and peer.file and "file" not in given:
            file["file"] = str(inside(place, peer.file, "default_model_filename").relative_to(place))
        source = source_at(place, name, given, defaults | file)
        # Among unrelated models, nothing says whose the labels are.
        folders = [place, path] if in_folder else [path.parent] * holds_only_variants(path.parent, path)
        declared = _completed(peer.declared, source, folders)
        sources.append(replace(source, version=str(version), declared=declared))

    missing = [f"version {each} (no folder)" for each in peer.policy.specific if each not in present]
    if ignored := [*peer.ignored, *missing]:
        _log_once(f"model {name!r}: ignoring these in {peer.origin}: {', '.join(ignored)}")
    return sources


def _unread_settings(path: Path) -> str | None:
    """What to say of a file that is surely meant as the model's settings, but is not read as them."""
    if not path.is_dir():
        file = None if is_bundle(path) else settings_in(path.parent)
        return f"{file} is not read, as only the model's file was named; name its folder" if file else None
    if file := settings_in(path, ".txt"):
        return f"{file} is not read; rename it {file.stem}"
    for folder in version_folders(path).values():
        if file := settings_in(folder):
            return f"{file} is not read; move it up to {path}"
    return None


def _present_versions(folder: Path, peer: PeerConfig, given: Mapping[str, object]) -> dict[int, Path]:
    """A folder without versions is itself version 1. So is an ensemble whose empty one git has dropped."""
    versions = version_folders(folder)
    if "steps" in peer.options or "steps" in given:
        return versions or {1: folder}
    holds_its_file = (folder / str(given["file"])).exists() if "file" in given else model_files(folder)
    if holds_its_file and not peer.origin:
        return {1: folder}
    return {number: each for number, each in versions.items() if contents(each)} or {1: folder}


def _completed(declared: Declaration, source: ModelSource, label_folders: list[Path]) -> Declaration:
    if declared.config:
        backend = "python" if source.path.suffix.lower() == ".py" else declared.config["backend"]
        return replace(declared, config={**declared.config, "name": source.name, "backend": backend})
    file = next(filter(None, (named(folder, "labels.txt") for folder in label_folders)), None)
    return replace(declared, labels={"": read_labels(file)}) if file else declared


@lru_cache(maxsize=4096)
def _log_once(line: str) -> None:
    log.warning("%s", line)
