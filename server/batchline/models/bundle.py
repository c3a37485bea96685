"""A bundle: one file with a model, what was compiled from it, its options and its placement."""

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from batchline_protos.errors import SetupError, shown
from batchline_protos.placement import Placement
from batchline_workers.archive import read_archive, write_archive
from batchline_workers.devices.catalog import short_name
from batchline_workers.worker import Bundled

SUFFIX = ".batchline"
FORMAT = 1
_MANIFEST = "batchline-bundle.json"
_SNIFFED_BYTES = 4096
_COMPILED_IN = (
    "device",
    "provider_options",
    "worker",
    "file",
    "operators",
    "sample",
    "assume_independent_rows",
)


class _Versioned(msgspec.Struct):
    format: int


class _Manifest(_Versioned):
    options: dict[str, Any]
    """As `model.toml` would have them, in the folder "model"."""
    placement: Placement


def is_bundle(path: Path) -> bool:
    """Whatever it is called, and even if one end is damaged: a zip names its members at both."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
        file.seek(max(0, path.stat().st_size - _SNIFFED_BYTES))
        return path.suffix.lower() == SUFFIX or _MANIFEST.encode() in head + file.read()


def stored_name(path: Path) -> object:
    """The name that it was compiled under, if it is a sound bundle and was given one. Unpacks nothing."""
    with suppress(SetupError):
        if is_bundle(path):
            with read_archive(path, verify=False) as archive:
                return _manifest(archive).options.get("name")
    return None


def write_bundle(
    path: Path,
    model_files: Mapping[str, Path],
    compiled_files: Sequence[Path],
    options: dict[str, Any],
    placement: Placement,
) -> None:
    members: dict[str, bytes | Path] = {_MANIFEST: msgspec.json.encode(_Manifest(FORMAT, options, placement))}
    members |= {f"model/{name}": file for name, file in model_files.items()}
    write_archive(path, members | {f"compiled/{file.name}": file for file in compiled_files})


class Bundle:
    """Checked and unpacked. Its files last as long as it does, or until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        root = Path(tempfile.mkdtemp(prefix="batchline-"))
        self.close = weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        try:
            with read_archive(path) as archive:
                manifest = _manifest(archive)
                archive.extractall(root)
        except SetupError as error:
            self.close()
            raise SetupError(f"the bundle {path} can't be used: {error}") from None
        self.folder = root / "model"
        self.options = manifest.options
        placement = manifest.placement
        self.compiled = Bundled(
            root / "compiled", placement.environment, [each.inputs for each in placement.shapes]
        )
        self._requested = placement.requested

    def allowed(self, overrides: Mapping[str, object]) -> dict[str, object]:
        """The run-time options among these. Any other may only repeat what was compiled in."""
        for name in _COMPILED_IN:
            own = self.options.get(name)
            given = overrides.get(name, own)
            if given != own and not (name == "device" and short_name(str(given)) in (own, self._requested)):
                raise SetupError(
                    f"{self.path} was compiled with {name} = {own or 'its default'}, and that can't become "
                    f"{given}; leave that out, or compile the model again"
                )
        return {name: value for name, value in overrides.items() if name not in _COMPILED_IN}


def _manifest(archive: zipfile.ZipFile) -> _Manifest:
    text = archive.read(_MANIFEST)
    if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
        raise SetupError(
            f"it has format {found}, and this Batchline reads {FORMAT}; upgrade, or compile it again"
        )
    manifest = msgspec.json.decode(text, type=_Manifest)
    for option in ("file", "sample"):
        if option in manifest.options and f"model/{manifest.options[option]}" not in archive.namelist():
            raise SetupError(f"its {option} is {shown(manifest.options[option])}, which it doesn't hold")
    return manifest
