"""Finds a model folder's config, and hands it to the reader for the server that it was written for."""

from pathlib import Path

from batchline.models.source import SETTINGS_FILE
from batchline.repository import amdinfer, triton
from batchline.repository.files import named, read_text, read_toml
from batchline.repository.peer import PeerConfig
from batchline.repository.protobuf import parse_json, parse_text

TEXT_CONFIG = "config.pbtxt"
TOML_CONFIG = "config.toml"


def settings_in(folder: Path, added_suffix: str = "") -> Path | None:
    """Either of the files that make a folder one model's."""
    return named(folder, SETTINGS_FILE + added_suffix) or named(folder, TEXT_CONFIG + added_suffix)


def read_config(folder: Path, name: str, callers_json: str, *, worker_was_given: bool) -> PeerConfig:
    """`name` is the folder's, after which amdinfer's TOML file may also be called."""
    if callers_json:
        origin = f"the config given for {name!r}"
        config = parse_json(triton.MESSAGE, callers_json, origin)
        return triton.read_triton(config, origin, folder, worker_was_given=worker_was_given)
    file = named(folder, TOML_CONFIG) or named(folder, f"{name}.toml")
    if file and amdinfer.is_amdinfer_toml(table := read_toml(file)):
        return amdinfer.read_amdinfer(table, str(file), worker_was_given=worker_was_given)
    file = named(folder, TEXT_CONFIG)
    if file is None:
        return PeerConfig()
    text, origin = read_text(file), str(file)
    if amdinfer.is_amdinfer_text(text):
        table = amdinfer.parse_amdinfer_text(text, origin)
        return amdinfer.read_amdinfer(table, origin, worker_was_given=worker_was_given)
    config = parse_text(triton.MESSAGE, text, origin)
    return triton.read_triton(config, origin, folder, worker_was_given=worker_was_given)
