"""Lets the CPU take over from a device that has failed, and gives the work back when the device recovers."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from batchline_protos.errors import (
    BatchlineError,
    InvalidInputError,
    SetupError,
    UnavailableError,
    UnfitError,
)
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import Fallback, Placement
from batchline_workers.scratch import with_scratch_advice
from batchline_workers.worker import Loaded, Worker, WorkerOptions

log = logging.getLogger("batchline")

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 300.0


class NotCompiledError(UnavailableError):
    """The device is sound, but has nothing that takes this batch's shapes."""


class FallbackWorker(Worker):
    """A failure is the device's only if its load-time sample fails too, so no caller can cause a fallback.

    It takes over the device's worker, but leaves the CPU's to its owner. Batches must be repeatable.
    """

    def __init__(
        self,
        path: Path,
        options: WorkerOptions,
        cpu: Loaded,
        name: str,
        new_device: Callable[[], Worker],
        first: Loaded | SetupError,
    ) -> None:
        super().__init__(path, options)
        self._cpu = cpu
        self._new_device = new_device
        self._first = first
        self._device: Loaded | None = None
        self._state = Fallback(name)
        self._held: Worker | None = None
        """The device's worker, whether it is loading, serving or has failed."""
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._on_change: Callable[[ModelFacts], None] = lambda _: None
        self._pause = _FIRST_PAUSE_SECONDS
        self._serving_since = time.monotonic()

    def load(self) -> ModelFacts:
        if isinstance(self._first, Loaded):
            self._device, self._held = self._first, self._first.worker
        else:
            self._fall_back(self._first, retry=not isinstance(self._first, UnfitError))
        return replace(self._facts(), placement=self.placement())

    def run(self, batch: Batch) -> Result:
        device = self._device
        if device is None:
            return _run(self._cpu, batch)
        try:
            result = _run(device, batch)
        except NotCompiledError:
            with self._lock:
                self._update(uncompiled_batches=self._state.uncompiled_batches + 1)
        except BatchlineError as error:
            if self._stands(device, [error]):
                raise
        else:
            if not result.errors or self._stands(device, list(result.errors.values())):
                return result
        return _run(self._cpu, batch)

    def compile(self) -> Iterator[tuple[int, int]]:
        if self._device is None:
            raise SetupError(f"on {self._state.device}, {self._state.reason}")
        return self._device.worker.compile()

    def placement(self) -> Placement:
        with self._lock:
            (worker, facts), state = self._device or self._cpu, self._state
        return msgspec.structs.replace(worker.placement() or facts.placement, fallback=state)

    def to_probe(self, facts: ModelFacts) -> Sequence[Loaded]:
        sides = self._device.worker.to_probe(facts) if self._device else []
        return [*(side for side in sides if side is not self._cpu), self._cpu]

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        with self._lock:
            self._on_change = on_change
            on_change(self._facts())

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._on_change = lambda _: None
        if self._held:
            self._held.close()

    def _facts(self) -> ModelFacts:
        # Any batch may turn out to wait for a device, so none may run on the event loop.
        return replace((self._device or self._cpu).facts, cost_follows_shape=False)

    def _stands(self, device: Loaded, errors: list[BatchlineError]) -> bool:
        """Whether these errors are the requests' own answers. If not, the CPU is to run the batch."""
        if all(isinstance(error, InvalidInputError) for error in errors) or self._closed.is_set():
            return True
        failure = _sample_failure(device) if self._device is device else None
        with self._lock:
            if self._device is not device:
                return False
            if failure and not self._closed.is_set():
                self._fall_back(failure, retry=True)
                return False
        return not any(isinstance(error, UnavailableError) for error in errors)

    def _fall_back(self, reason: BatchlineError, *, retry: bool) -> None:
        self._device = None
        self._update(active=True, reason=str(reason), count=self._state.count + 1, retrying=retry)
        self._on_change(self._facts())
        why = with_scratch_advice(str(reason))
        log.warning("%s falls back to the CPU: on %s, %s", self.path.name, self._state.device, why)
        if time.monotonic() - self._serving_since > _LONGEST_PAUSE_SECONDS:
            self._pause = _FIRST_PAUSE_SECONDS
        if retry:
            threading.Thread(target=self._recover, name=f"recovery-{self.path.name}", daemon=True).start()

    def _recover(self) -> None:
        while True:
            if self._held:
                self._held.close()
            if self._closed.wait(self._pause):
                return
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            try:
                self._try_device()
                return
            except Exception as reason:
                with self._lock:
                    self._update(reason=str(reason))
                log.debug("%s still can't run on %s: %s", self.path.name, self._state.device, reason)

    def _try_device(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._held = worker = self._new_device()
        facts = worker.load()
        if self._closed.is_set():
            worker.close()  # It may have been closed before it had started anything.
            return
        with self._lock:
            self._device, self._serving_since = Loaded(worker, facts), time.monotonic()
            self._update(active=False, retrying=False)
            self._on_change(self._facts())
        log.warning("%s runs on %s again", self.path.name, facts.placement.summary)

    def _update(self, **changes: object) -> None:
        self._state = msgspec.structs.replace(self._state, **changes)


def _run(side: Loaded, batch: Batch) -> Result:
    """The batch may have been planned for the other side's threads."""
    counts = side.facts.thread_counts
    if batch.threads not in counts:
        batch = msgspec.structs.replace(batch, threads=counts[0])
    return side.worker.run(batch)


def _sample_failure(device: Loaded) -> BatchlineError | None:
    facts = device.facts
    if facts.sample is None:
        return None
    try:
        return _run(device, Batch(facts.sample, list(facts.signature.outputs_by_name))).errors.get(0)
    except BatchlineError as error:
        return error
