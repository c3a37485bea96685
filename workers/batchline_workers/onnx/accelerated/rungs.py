"""The sessions of a device that needs fixed shapes: which exist, which are compiled next, and which go."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from batchline_protos.datatypes import Shape
from batchline_protos.errors import SetupError, UnavailableError, UnfitError
from batchline_protos.facts import ModelFacts
from batchline_protos.placement import Rung, described_shapes
from batchline_workers.worker import Worker

log = logging.getLogger("batchline")

Shapes: TypeAlias = Mapping[str, Shape]
_Key: TypeAlias = tuple[tuple[str, Shape], ...]

MAX_RUNGS = 8
"""Each is a process with its own copy of the weights, and a device has only so many contexts."""
_IDLE_SECONDS = 60
"""A rung that is merely wanted replaces only one that has been unused for this long."""
_REFUSAL_SECONDS = 60
_CLOSE_SECONDS = 1
_MAX_REFUSALS = 32
_MAX_COUNTED_SHAPES = 1024


@dataclass(eq=False)
class _Entry:
    shapes: Shapes
    permanent: bool
    worker: Worker | None = None
    facts: ModelFacts | None = None
    refusal: SetupError | UnavailableError | None = None
    users: int = 0
    touched: float = 0


class Rungs:
    """Thread-safe. One thread compiles, a rung at a time, those that a caller waits for first."""

    def __init__(self, name: str, new_worker: Callable[[Shapes], Worker]) -> None:
        self._name = name
        self._new_worker = new_worker
        self._entries: dict[_Key, _Entry] = {}
        self._refused: dict[_Key, _Entry] = {}
        self._to_compile: deque[_Entry] = deque()
        self._wishes: Counter[_Key] = Counter()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._compile_all, name=f"compiler-{name}", daemon=True)

    def start(self, shapes: Shapes) -> ModelFacts:
        """Compiles the first rung, which is never given up. Raises SetupError."""
        self._first = self._entries[_key(shapes)] = entry = _Entry(shapes, permanent=True)
        facts = entry.facts = self._load(entry)
        self._thread.start()
        return facts

    def is_ready(self, shapes: Shapes) -> bool:
        entry = self._entries.get(_key(shapes))
        return bool(entry and entry.facts)

    def first_is_running(self) -> bool:
        return bool(self._first.worker and self._first.worker.is_ready())

    def is_known(self, shapes: Shapes) -> bool:
        return _key(shapes) in self._entries

    def add(self, shapes: Shapes) -> None:
        """Has a rung compiled in the background, and kept for good."""
        with self._changed:
            if not self.is_known(shapes):
                self._queue(shapes, permanent=True)

    def wish(self, shapes: Shapes, times: int) -> None:
        """Has a rung compiled in the background, once it has been wished for that often and there is room."""
        key = _key(shapes)
        with self._changed:
            if key in self._entries or self._refusal(key):
                return
            if len(self._wishes) >= _MAX_COUNTED_SHAPES:
                self._wishes.clear()
            self._wishes[key] += 1
            if self._wishes[key] >= times and len(self._entries) - len(self._idle(_IDLE_SECONDS)) < MAX_RUNGS:
                del self._wishes[key]
                self._queue(shapes, permanent=False)

    @contextmanager
    def use(self, shapes: Shapes) -> Iterator[Worker]:
        """Waits for the rung to be compiled, if need be. Raises SetupError if the device refuses it, and
        UnavailableError if it was given up."""
        key = _key(shapes)
        with self._changed:
            entry = self._entries.get(key) or self._refusal(key) or self._queue(shapes, permanent=False)
            if entry in self._to_compile:
                self._to_compile.remove(entry)
                self._to_compile.appendleft(entry)
            entry.users += 1
            self._changed.wait_for(lambda: entry.facts or entry.refusal or self._closed)
            worker = entry.worker
        try:
            if entry.refusal:
                raise type(entry.refusal)(str(entry.refusal))
            if self._closed or worker is None:
                raise UnavailableError("the model is stopping")
            yield worker
        finally:
            with self._changed:
                entry.users -= 1
                if not entry.refusal:  # Asking again must not put off the next try.
                    entry.touched = time.monotonic()

    def give_up(self, shapes: Shapes, reason: UnavailableError) -> None:
        """For a rung whose process can't restart. It may be compiled again later. The first one stays."""
        with self._changed:
            entry = self._entries.get(_key(shapes))
            if not (entry and entry.facts and (worker := entry.worker)) or entry is self._first:
                return
            self._refuse(entry, UnavailableError(str(reason)))
        worker.close()
        if not self._closed:
            log.warning("%s does without its rung for %s: %s", self._name, described_shapes(shapes), reason)

    def report(self) -> tuple[Rung, ...]:
        with self._changed:
            return tuple(map(_report, [*self._entries.values(), *self._refused.values()]))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            workers = [entry.worker for entry in self._entries.values() if entry.worker]
        for worker in workers:
            worker.close()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_SECONDS)

    def _queue(self, shapes: Shapes, *, permanent: bool) -> _Entry:
        self._entries[_key(shapes)] = entry = _Entry(shapes, permanent)
        self._to_compile.append(entry)
        self._changed.notify_all()
        return entry

    def _refuse(self, entry: _Entry, reason: SetupError | UnavailableError) -> None:
        entry.worker, entry.facts, entry.refusal, entry.touched = None, None, reason, time.monotonic()
        self._refused[_key(entry.shapes)] = self._entries.pop(_key(entry.shapes))
        if len(self._refused) > _MAX_REFUSALS:
            del self._refused[next(iter(self._refused))]

    def _refusal(self, key: _Key) -> _Entry | None:
        """One that may have been a passing fault is forgotten after a while."""
        entry = self._refused.get(key)
        if entry is None or isinstance(entry.refusal, UnfitError):
            return entry
        if time.monotonic() - entry.touched > _REFUSAL_SECONDS:
            del self._refused[key]
        return self._refused.get(key)

    def _idle(self, seconds: float) -> list[_Entry]:
        """Those that may be given up, the least recently used first."""
        since = time.monotonic() - seconds
        idle = [
            entry
            for entry in self._entries.values()
            if entry.facts and not (entry.permanent or entry.users) and entry.touched <= since
        ]
        return sorted(idle, key=lambda entry: entry.touched)

    def _compile_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._to_compile or self._closed)
                if self._closed:
                    return
                entry = self._to_compile.popleft()
            self._make_room()
            self._compile(entry)

    def _make_room(self) -> None:
        while True:
            with self._changed:
                victim = next(iter(self._idle(0)), None) if len(self._entries) > MAX_RUNGS else None
                if victim is None or victim.worker is None:
                    return
                del self._entries[_key(victim.shapes)]
            victim.worker.close()

    def _compile(self, entry: _Entry) -> None:
        facts = refusal = None
        try:
            facts = self._load(entry)
        except Exception as error:
            refusal = error if isinstance(error, SetupError) else SetupError(repr(error))
            if entry.worker:
                entry.worker.close()
        with self._changed:
            entry.facts, entry.touched = facts, time.monotonic()
            if refusal:
                self._refuse(entry, refusal)
            self._changed.notify_all()
        if facts:
            log.info(
                "%s is ready for %s on %s",
                self._name,
                described_shapes(entry.shapes),
                facts.placement.summary,
            )
        elif not self._closed:
            log.warning(
                "%s can't be compiled for %s: %s", self._name, described_shapes(entry.shapes), refusal
            )

    def _load(self, entry: _Entry) -> ModelFacts:
        worker = self._new_worker(entry.shapes)
        with self._changed:
            entry.worker = worker
            if self._closed:
                raise SetupError("the model is stopping")
        return worker.load()


def _key(shapes: Shapes) -> _Key:
    return tuple(sorted(shapes.items()))


def _report(entry: _Entry) -> Rung:
    if entry.facts:
        proof = entry.facts.placement
        return Rung(entry.shapes, "ready", proof.origin, proof.open_seconds, proof.offload, proof.error)
    if entry.refusal:
        return Rung(entry.shapes, "refused", reason=str(entry.refusal))
    return Rung(entry.shapes, "compiling")
