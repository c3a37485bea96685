"""The file format of bundles and of the compile cache: a zip that ends in the SHA-256 of all before that."""

import hashlib
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from batchline_protos.errors import SetupError

_SEAL_BYTES = 64
_CHUNK_BYTES = 1 << 20


def write_archive(path: Path, members: Mapping[str, bytes | Path]) -> None:
    """The file appears whole or not at all, whoever else reads or writes it meanwhile."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("w+b") as file:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                archive.comment = bytes(_SEAL_BYTES)
                for name, content in members.items():
                    if isinstance(content, Path):
                        archive.write(content, name)
                    else:
                        archive.writestr(name, content)
            file.write(_seal(file))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def read_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Raises SetupError if any byte of it has changed."""
    with path.open("rb") as file:
        if _seal(file) != file.read() or not zipfile.is_zipfile(file):
            raise SetupError("it is damaged: its checksum doesn't match its contents")
        with zipfile.ZipFile(file) as archive:
            yield archive


def _seal(file: IO[bytes]) -> bytes:
    """Leaves the file at the place where the seal belongs."""
    digest, length = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_BYTES
    file.seek(0)
    for start in range(0, length, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, length - start)))
    return digest.hexdigest().encode()
