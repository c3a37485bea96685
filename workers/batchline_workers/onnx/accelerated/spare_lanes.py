"""Replaces each lane that waits for a compile, so that batches which have their rung are not held up."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from batchline_protos.facts import ModelFacts

MAX_SPARE_LANES = 64


class SpareLanes:
    """Thread-safe."""

    def __init__(self) -> None:
        self._waiting = 0
        self._lock = threading.Lock()
        self._watcher: tuple[ModelFacts, Callable[[ModelFacts], None]] | None = None

    def watch(self, usual: ModelFacts, on_change: Callable[[ModelFacts], None]) -> None:
        with self._lock:
            self._watcher = usual, on_change

    def close(self) -> None:
        with self._lock:
            self._watcher = None

    @contextmanager
    def replacing_this_one(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._waiting += change
            if self._watcher is None:
                return
            facts, on_change = self._watcher
            if self._waiting:
                lanes = (facts.concurrency or 1) + min(self._waiting, MAX_SPARE_LANES)
                # Otherwise an emulator's lanes would be limited to the CPUs, which those that wait hold.
                facts = replace(facts, concurrency=lanes, waits_on_device=True)
            on_change(facts)
