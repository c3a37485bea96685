"""Keeps what a provider compiled, each entry under a key that covers all that went into it."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from batchline_protos.errors import SetupError
from batchline_protos.placement import Placement
from batchline_workers.archive import read_archive, write_archive

log = logging.getLogger("batchline")

MAX_CACHE_BYTES = 10 << 30
_SUFFIX = ".compiled"


class Record(msgspec.Struct, frozen=True):
    """A compiled model shows nothing of the nodes inside it, so their placement is kept with it."""

    key: str
    placement: Placement
    kernels: Mapping[str, int]
    """How many ran on each provider."""


def cache_key(*ingredients: object) -> str:
    return hashlib.sha256(msgspec.json.encode(ingredients, order="sorted")).hexdigest()


def fetch(folder: Path, key: str, destination: Path) -> Record | None:
    """Unpacks the entry's files, so that nothing can change them once they are checked."""
    path = folder / f"{key}{_SUFFIX}"
    try:
        with read_archive(path) as archive:
            record = msgspec.json.decode(archive.read("record.json"), type=Record)
            if record.key != key:
                raise SetupError("it was compiled from something else")
            archive.extractall(destination)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (SetupError, OSError) as error:
        log.warning("%s is not used: %s", path, error)
        return None
    with suppress(OSError):
        path.touch()
    return record


def store(folder: Path, record: Record, files: Path) -> None:
    """`files` is a folder. A cache that can't be written costs only time."""
    path = folder / f"{record.key}{_SUFFIX}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        members = {file.relative_to(files).as_posix(): file for file in files.rglob("*")}
        write_archive(path, {"record.json": msgspec.json.encode(record), **members})
    except OSError as error:
        log.warning("what was compiled can't be kept in %s (--cache-dir): %s", folder, error.strerror)
        return
    with suppress(OSError):  # Another server may be doing the same.
        _evict(folder, path)


def _evict(folder: Path, newest: Path) -> None:
    """The least recently used go first."""
    entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix in (_SUFFIX, ".draft")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_CACHE_BYTES and path != newest:
            path.unlink()
