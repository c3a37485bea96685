"""Tells whether a model's files have changed, without reading them."""

import glob
import os
from contextlib import suppress
from pathlib import Path

_MAX_FILES = 2000
"""Of one model, nearest its top first. A Python model may bring a whole environment."""


def stamp_of(top: Path) -> int | None:
    """Links are followed, as Kubernetes and the hub's cache change a file by pointing one elsewhere."""
    paths, found = [top], set()
    if top.is_file():
        # Exporters name a graph's external weights after it, as in net.onnx.data and net.onnx_data.
        paths += top.parent.glob(f"{glob.escape(top.name)}[._]data*")
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            if path.is_dir():
                names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))  # noqa: PTH208
                paths += [path / name for name in names[: _MAX_FILES - len(paths)]]
                found.add((path, 0, 0, 0))
            else:
                found.add((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return hash(frozenset(found)) if found else None
