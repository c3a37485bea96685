"""Finds and reads the files that say how a model takes images or text."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchline.models.source import ModelSource, holds_only_variants
from batchline.repository.files import inside, read_text
from batchline_protos.errors import SetupError

SENTENCE_SETTINGS = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
SETTINGS = ("config.json", "labels.txt", "preprocessor_config.json", "tokenizer.json", *SENTENCE_SETTINGS)
"""All that a bundle takes along, and that is downloaded from the hub."""


class SettingsFiles:
    """Those beside the model's file, or above its version folder or `onnx` folder. The nearest one wins.
    In a folder that also holds unrelated models nothing says whose they are, so none is used."""

    def __init__(self, source: ModelSource) -> None:
        self.folders: list[Path] = []
        """Nearest first."""
        self.passed_over: Path | None = None
        """The folder that is shared with other models, if there is one."""
        for folder in _folders(source):
            if not (source.options.file or holds_only_variants(folder, source.path)):
                self.passed_over = folder
                break
            self.folders.append(folder)

    def find(self, name: str) -> Path | None:
        """In any letter case. `name` may lead through subfolders."""
        for folder in self.folders:
            with suppress(SetupError):
                if (file := inside(folder, name, "a setting")).is_file():
                    return file
        return None

    def json(self, name: str) -> Any:
        """None if there is no such file. Python's own reader takes the NaN and Infinity that it writes."""
        file = self.find(name)
        try:
            return json.loads(read_text(file)) if file else None
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{name} is not valid JSON: {error}") from None

    def table(self, name: str) -> dict[str, Any]:
        """A file that holds a JSON object. Empty if there is no such file."""
        found = self.json(name)
        if not isinstance(found, dict | None):
            raise SetupError(f"{name} must hold a JSON object")
        return found or {}

    def to_bundle(self) -> dict[str, Path]:
        return {name: file for name in SETTINGS if (file := self.find(name))}


def _folders(source: ModelSource) -> list[Path]:
    path = source.path.absolute()
    folders = [path if path.is_dir() else path.parent]
    depth = len(Path(source.options.file or "").parts)
    while len(folders) < depth or folders[-1].name.lower() in ("onnx", "model.onnx"):
        folders.append(folders[-1].parent)
    if folders[-1].name == source.version:
        folders.append(folders[-1].parent)
    return folders
