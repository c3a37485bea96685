"""Makes a bundle of a model."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from batchline.models.bundle import write_bundle
from batchline.models.loading import LoadedModel, blaming, load_model
from batchline.models.source import ModelSource, worker_name
from batchline.options import ModelOptions
from batchline.tasks.settings_files import SettingsFiles
from batchline_batching.cpus import usable_cpus
from batchline_protos.errors import SetupError
from batchline_protos.placement import Placement
from batchline_workers.worker import AUTO_TOLERANCE

_SAMPLE = "bundled-sample.npz"


def compile_bundle(source: ModelSource, output: Path, on_progress: Callable[[int, int], None]) -> Placement:
    if source.bundle:
        raise SetupError(f"{source.bundle.path} is a bundle already; compile the model that it was made from")
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise SetupError(f"{output} can't be written: give a file in a folder that exists")
    with tempfile.TemporaryDirectory(prefix="batchline-") as compiled:
        options = msgspec.structs.replace(source.options, cache_dir=compiled)
        loaded = load_model(replace(source, options=options), usable_cpus(), probe=False)
        with closing(loaded.worker), blaming(source, "compiled"):
            files = _model_files(loaded)
            if output.exists() and any(map(output.samefile, files.values())):
                raise SetupError(f"{output} is part of the model; choose another --output")
            for done, total in loaded.worker.compile():
                on_progress(done, total)
            placement = loaded.placement
        ready = tuple(rung for rung in placement.shapes if rung.state == "ready")
        stored = msgspec.structs.replace(placement, shapes=ready)
        programs = sorted(Path(compiled).iterdir())
        try:
            write_bundle(output, files, programs, _stored_options(source, placement), stored)
        except OSError as error:
            # The error names the draft, which the user has never heard of.
            raise SetupError(f"{output} can't be written: {error.strerror}") from None
    return placement


def _model_files(loaded: LoadedModel) -> dict[str, Path]:
    path, sample = loaded.source.path, loaded.source.options.sample
    if path.is_dir():
        raise SetupError("its worker serves a folder, and a bundle holds a model file")
    files = SettingsFiles(loaded.source).to_bundle()
    for name in map(Path, [path.name, *loaded.worker.companions()]):
        if name.is_absolute() or ".." in name.parts:
            raise SetupError(f"it needs {name}, which is outside its folder; move that inside")
        files[name.as_posix()] = path.parent / name
    return files | {_SAMPLE: Path(sample)} if sample else files


def _stored_options(source: ModelSource, placement: Placement) -> dict[str, Any]:
    given, defaults = msgspec.structs.asdict(source.options), msgspec.structs.asdict(ModelOptions())
    options = {
        name: value for name, value in given.items() if value != defaults[name] and name != "cache_dir"
    }
    options |= {"device": placement.device, "file": source.path.name, "worker": worker_name(source.worker)}
    if placement.requested == "auto" and placement.device != "cpu":
        # Naming the device would otherwise loosen the proof, and take away the fallback.
        options = {"max_error": AUTO_TOLERANCE, "fallback": "cpu"} | options
    return options | {"sample": _SAMPLE} if source.options.sample else options
