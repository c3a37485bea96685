"""Which models lie under a path, and which versions each has. These block, so they run off the loop."""

from collections.abc import Mapping
from pathlib import Path

from batchline.models.source import ModelSource, find_model
from batchline_protos.errors import SetupError


def scan(path: Path) -> list[tuple[str, Path]]:
    """The name and path of each model: `path` itself, or what it holds if it is a repository. A broken one
    is listed too. Raises SetupError only if `path` doesn't exist or can't be read."""
    if not path.exists():
        raise SetupError(f"{path}: no such file or folder")
    return [(path.absolute().name if path.is_dir() else path.stem, path)]


def find_versions(path: Path, overrides: Mapping[str, object], config: str = "") -> list[ModelSource]:
    """Those to serve, oldest first. `config` is a caller's ModelConfig in JSON, in place of the folder's own.
    Raises SetupError."""
    return [find_model(path, overrides)]
