"""Opens a model on a device, from the cache where it can, and proves that the device really runs it."""

import json
import logging
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from msgspec.structs import replace

from batchline_protos.errors import SetupError, UnfitError
from batchline_protos.placement import Placement
from batchline_workers.devices.device import Device
from batchline_workers.devices.providers import find_provider
from batchline_workers.onnx import graph
from batchline_workers.onnx.accelerated import cache
from batchline_workers.onnx.accelerated.program import Program
from batchline_workers.onnx.accelerated.trial import Trial
from batchline_workers.onnx.accounting import Witness
from batchline_workers.onnx.session import Session, plain_message, session_settings
from batchline_workers.onnx.weights import copying_weights
from batchline_workers.worker import WorkerOptions

log = logging.getLogger("batchline")

_COMPILED = "program.onnx"


@dataclass(frozen=True)
class Task:
    provider: str
    program: Program
    trial: Trial
    """Its shapes are the ones to fix, if the provider needs that."""
    scratch: Path
    """The server removes it, since a process that is killed can't."""


class Proof:
    """Lives in the child process."""

    def __init__(self, options: WorkerOptions, task: Task) -> None:
        program, trial = task.program, task.trial
        self._options = options
        self._program = program
        self._scratch = task.scratch / "session"
        shutil.rmtree(self._scratch, ignore_errors=True)  # What an earlier process left.
        self._scratch.mkdir()
        tempfile.tempdir = str(self._scratch)
        self._trial = trial
        self.device = Device(find_provider(task.provider), options.device, options.provider_options)
        if options.bundled:
            options.bundled.check(self.device.environment)
        shapes = trial.shapes if self.device.provider.static_shapes else None
        self._key = cache.cache_key(program.digest, self.device.environment, self.device.options, shapes)

    def proven_session(self) -> tuple[Session, Placement]:
        """Raises UnfitError if the device takes too little, or disagrees with the CPU."""
        session, placement = self._reopen() or self._compile()
        device = self.device
        return session, replace(
            placement, device=device.provider.name, emulated=device.emulated, environment=device.environment
        )

    def checked_error(self, session: Session) -> float:
        """Runs the trial. Raises SetupError if that fails, and UnfitError if its answer is wrong."""
        try:
            outputs = session.run(self._trial.inputs, list(self._trial.expected))
        except Exception as error:
            raise SetupError(f"a trial run failed: {plain_message(error)}") from None
        return self._allowed(self._trial.errors(outputs))

    def _check_neighbours(self, session: Session) -> None:
        """Where shapes are free, the server's probe does this."""
        for inputs in self._trial.beside_extremes() if self.device.provider.static_shapes else ():
            try:
                outputs = session.run(inputs, list(self._trial.expected))
            except Exception:  # Refusing such a row is safe, as the batch is then taken apart.
                continue
            self._allowed(self._trial.errors(outputs, but_last_row=True), "beside a row of extreme values, ")

    def _allowed(self, errors: Mapping[str, float], circumstance: str = "") -> float:
        for name, found in errors.items():
            if found > (allowed := self._trial.allowed_error(name, self._options.tolerance)):
                named = f"--device {self.device.provider.name}, or " if self._options.device == "auto" else ""
                raise UnfitError(
                    f"{circumstance}its output {name!r} differs from the CPU's by {found:.2g} of its largest "
                    f"value, and {allowed:.2g} is allowed; use {named}--max-error if that is acceptable, or "
                    "give real inputs with --sample"
                )
        return max(errors.values(), default=0)

    def _reopen(self) -> tuple[Session, Placement] | None:
        if not self.device.provider.saves_compiled:
            return None
        bundled = self._options.bundled
        for origin, folder in (("bundle", bundled and bundled.folder), ("cache", self._options.cache_dir)):
            record = cache.fetch(folder, self._key, self._scratch / origin) if folder else None
            if record is None and origin == "bundle" and bundled and self._trial.shapes in bundled.shapes:
                raise UnfitError("the bundle's program was compiled with other settings; compile it again")
            if record is None:
                continue
            if not (self._scratch / origin / _COMPILED).exists():
                return None  # The device took no node, so there was no program to keep.
            self._options.require_offload(record.placement)
            try:
                session, seconds = self._open(self._scratch / origin / _COMPILED, self._settings(None), {})
                error = self.checked_error(session)
                if _count(_kernels(session)) != record.kernels:
                    raise SetupError("it no longer runs on the device as it did")
                self._check_neighbours(session)
            except SetupError as reason:
                if origin == "bundle":
                    raise
                log.warning("what the cache holds is not used: %s", reason)
                return None
            return session, replace(record.placement, error=error, origin=origin, open_seconds=seconds)
        return None

    def _compile(self) -> tuple[Session, Placement]:
        model = onnx.ModelProto.FromString(self._program.model)
        if self.device.provider.static_shapes:
            graph.pin_shapes(model, self._trial.shapes)
        settings, compiled = self._settings(self._program.path), self._scratch / "compiled" / _COMPILED
        if self.device.provider.saves_compiled and self._options.cache_dir:
            settings.add_session_config_entry("ep.context_enable", "1")
            # Opening a program that is embedded in the model takes several times as long.
            settings.add_session_config_entry("ep.context_embed_mode", "0")
            compiled.parent.mkdir()
            settings.add_session_config_entry("ep.context_file_path", str(compiled))
        witness = Witness(self.device, self._scratch)
        weights = copying_weights(settings, self._program.path, graph.external_files(model))
        with weights, witness.watching(settings) as provider_options:
            session, seconds = self._open(model.SerializeToString(), settings, provider_options)
        self._program.require_same_weights()
        error = self.checked_error(session)
        kernels = _kernels(session)
        placement = witness.account(model, self._trial.shapes, session.native, kernels)
        self._options.require_offload(placement)
        self._check_neighbours(session)
        if self._options.cache_dir and compiled.parent.exists():
            cache.store(
                self._options.cache_dir, cache.Record(self._key, placement, _count(kernels)), compiled.parent
            )
        return session, replace(placement, error=error, origin="compiled", open_seconds=seconds)

    def _settings(self, weights_beside: Path | None) -> Any:
        """The very session that will serve is profiled, for its first run alone."""
        settings = session_settings(weights_beside, self._options.thread_counts[-1])
        settings.enable_profiling = True
        settings.profile_file_prefix = str(self._scratch / "profile")
        return settings

    def _open(
        self, model: bytes | Path, settings: Any, provider_options: Mapping[str, str]
    ) -> tuple[Session, float]:
        started = time.perf_counter()
        native = self.device.open(model, settings, provider_options)
        return Session(native, self._program.bf16_twins), time.perf_counter() - started


def _kernels(session: Session) -> list[dict[str, Any]]:
    events = json.loads(Path(session.native.end_profiling()).read_bytes())
    return [event for event in events if event["cat"] == "Node" and "provider" in event["args"]]


def _count(kernels: list[dict[str, Any]]) -> dict[str, int]:
    return dict(Counter(kernel["args"]["provider"] for kernel in kernels))
