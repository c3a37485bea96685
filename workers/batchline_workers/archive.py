"""The file format of bundles and of the compile cache: a zip that ends in the SHA-256 of all before that."""

import hashlib
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from batchline_protos.errors import SetupError, shown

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
def read_archive(path: Path, *, verify: bool = True) -> Iterator[zipfile.ZipFile]:
    """Raises SetupError if any byte of it has changed, or if reading its members fails in any way."""
    with path.open("rb") as file:
        if verify and _seal(file) != file.read():
            raise SetupError("it is damaged: its checksum doesn't match its contents")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_sizes(archive, file.seek(0, os.SEEK_END))
                yield archive
        except SetupError:
            raise
        except OSError as error:
            raise SetupError(f"it can't be unpacked: {error.strerror}") from None
        except Exception as error:  # Anyone can make a checksum match, and zipfile raises many kinds.
            raise SetupError(f"it is damaged: {shown(str(error))[1:-1]}") from None


def _check_sizes(archive: zipfile.ZipFile, file_bytes: int) -> None:
    """Unpacking must write no more than it reads."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise SetupError("it is compressed, which Batchline's own files never are")
    if sum(member.file_size for member in members) > file_bytes:
        raise SetupError("it is damaged: its members are larger than the whole file")


def _seal(file: IO[bytes]) -> bytes:
    """Leaves the file at the place where the seal belongs."""
    digest, length = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_BYTES
    file.seek(0)
    for start in range(0, length, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, length - start)))
    return digest.hexdigest().encode()
