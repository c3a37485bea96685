"""Chooses the device for a kind of model that can run on several."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import msgspec

from batchline_protos.errors import SetupError, UnfitError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import Placement
from batchline_workers.fallback import FallbackWorker
from batchline_workers.worker import Loaded, Worker, WorkerOptions, loaded

log = logging.getLogger("batchline")


class PlacedWorker(Worker, ABC):
    """Takes the first candidate that passes its proof, with the CPU standing by where that is allowed."""

    devices: ClassVar[Sequence[str] | None] = None

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        super().__init__(path, options)
        self._inner = Worker(path, options)
        self._cpu: Loaded | None = None
        self._passed_over: dict[str, str] = {}

    @abstractmethod
    def candidates(self) -> tuple[Sequence[str], dict[str, str]]:
        """The devices to try, best first, and the reasons against others. Raises SetupError for a name that
        could never be right."""

    @abstractmethod
    def on_cpu(self) -> Worker: ...

    @abstractmethod
    def on_device(self, device: str) -> Worker:
        """Its `load` is the proof. Asked for again after each failure, and must then run the same model."""

    def cpu(self) -> Loaded:
        self._cpu = self._cpu or loaded(self.on_cpu())
        return self._cpu

    def load(self) -> ModelFacts:
        self._inner, facts = self.cpu() if self.options.device == "cpu" else self._choose()
        return replace(facts, placement=self._with_passed_over(facts.placement))

    def run(self, batch: Batch) -> Result:
        return self._inner.run(batch)

    def compile(self) -> Iterator[tuple[int, int]]:
        return self._inner.compile()

    def is_ready(self) -> bool:
        return self._inner.is_ready()

    def placement(self) -> Placement | None:
        now = self._inner.placement()
        return now and self._with_passed_over(now)

    def to_probe(self, facts: ModelFacts) -> Sequence[Loaded]:
        return self._inner.to_probe(facts)

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        self._inner.watch(on_change)

    def close(self) -> None:
        self._inner.close()
        if self._cpu and self._cpu.worker is not self._inner:
            self._cpu.worker.close()

    def _choose(self) -> Loaded:
        candidates, self._passed_over = self.candidates()
        failures: dict[str, SetupError] = {}
        for name in candidates:
            try:
                device = loaded(self.on_device(name))
            except SetupError as reason:
                failures[name] = reason
            else:
                self._pass_over(failures)
                self._inner = device.worker
                return self._with_cpu_behind(name, device)
        requested = self.options.device
        reasons = {**self._passed_over, **failures}
        why = "; ".join(f"on {name}, {reason}" for name, reason in reasons.items())
        why = (
            why
            or f"no {requested.upper()} was found that can run it; `batchline doctor` shows what is missing"
        )
        if requested != "auto" and not self.options.fallback:
            raise SetupError(why)
        try:
            cpu = self.cpu()
        except SetupError as reason:
            if all(str(reason) == str(failure) for failure in failures.values()):
                raise
            raise SetupError(f"{why}; on the CPU, {reason}") from None
        may_recover = [name for name, reason in failures.items() if not isinstance(reason, UnfitError)]
        if requested == "auto" and not (may_recover and self.options.fallback):
            self._pass_over(failures)
            return cpu
        name = next(iter([*may_recover, *failures, requested]))
        failure = failures.pop(name, UnfitError(why))
        self._pass_over(failures)
        return self._fallback(name, cpu, failure)

    def _with_cpu_behind(self, name: str, device: Loaded) -> Loaded:
        if not self.options.fallback:
            return device
        try:
            cpu = self.cpu()
        except SetupError as reason:
            if self.options.device != "auto":
                raise SetupError(f"the CPU can't stand by for it: {reason}; leave out --fallback") from None
            log.warning("the CPU can't stand by for %s on %s: %s", self.path.name, name, reason)
            return device
        return self._fallback(name, cpu, device)

    def _fallback(self, name: str, cpu: Loaded, device: Loaded | SetupError) -> Loaded:
        worker = FallbackWorker(self.path, self.options, cpu, name, partial(self.on_device, name), device)
        return loaded(worker)

    def _pass_over(self, failures: dict[str, SetupError]) -> None:
        for name, reason in failures.items():
            log.warning("%s does not run on %s: %s", self.path.name, name, reason)
            self._passed_over[name] = str(reason)

    def _with_passed_over(self, placement: Placement) -> Placement:
        return msgspec.structs.replace(placement, passed_over=self._passed_over)
