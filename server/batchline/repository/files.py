"""Finds and reads the files in a model's folder, whichever system saved them."""

import re
import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any

from batchline_protos.errors import SetupError, shown

_STRAY_NAMES = ("lost+found", "__pycache__", "__MACOSX", "System Volume Information", "$RECYCLE.BIN")
_VERSION = re.compile("0|[1-9][0-9]{0,17}")


def contents(folder: Path) -> list[Path]:
    """By name, without what tools and file systems leave behind."""
    names = sorted(entry.name for entry in folder.iterdir())
    return [folder / name for name in names if not name.startswith(".") and name not in _STRAY_NAMES]


def version_folders(folder: Path) -> dict[int, Path]:
    """Oldest first. As in Triton, a number with a leading zero is not a version."""
    found = {
        int(each.name): each for each in contents(folder) if _VERSION.fullmatch(each.name) and each.is_dir()
    }
    return dict(sorted(found.items()))


def named(folder: Path, name: str) -> Path | None:
    """In any letter case, as Windows would find it. An exact match comes first."""
    matches = [entry for entry in folder.iterdir() if entry.name.lower() == name.lower()]
    return min(matches, key=lambda entry: (entry.name != name, entry.name), default=None)


def inside(folder: Path, name: str, setting: str) -> Path:
    """The file that a config's `setting` names. Only a link that the folder's owner made can lead outside."""
    relative = PureWindowsPath(name)
    if relative.anchor or ".." in relative.parts:
        raise SetupError(f"{folder}: {setting} {shown(name)} is outside this folder; move the file inside")
    path = folder
    for part in relative.parts:
        found = named(path, part) if path.is_dir() else None
        if found is None:
            raise SetupError(f"{folder}: no such file as {shown(name)}, which {setting} names")
        path = found
    return path


def as_unicode(text: str) -> str:
    """A file's name need not be UTF-8, but whatever callers are shown must be."""
    return text.encode(errors="replace").decode()


def read_text(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _not_utf8(file, line) from None
    if "\0" in text:
        raise _not_utf8(file, text.count("\n", 0, text.index("\0")) + 1)
    return text


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}") from None


def read_labels(file: Path) -> tuple[str, ...]:
    """One on each line. A blank line before the last label keeps its place, as a class with no name."""
    text = read_text(file).rstrip()
    return tuple(line.strip() for line in text.split("\n")) if text else ()


def _not_utf8(file: Path, line: int) -> SetupError:
    return SetupError(f"{file}, line {line}: this is not UTF-8, but perhaps UTF-16 or ANSI; save it as UTF-8")
