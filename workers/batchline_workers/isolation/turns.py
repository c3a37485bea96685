"""Decides which calls may be in the child at once."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """Lanes are given out in order of arrival, so neither a lone call nor an ordinary one can starve."""

    def __init__(self, lanes: int) -> None:
        self._lanes = self._free = lanes
        self._line: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def take(self, *, alone: bool) -> Iterator[None]:
        wanted = self._lanes if alone else 1
        with self._changed:
            if self._line or self._free < wanted:
                self._wait_in_line(wanted)
            self._free -= wanted
        try:
            yield
        finally:
            with self._changed:
                self._free += wanted
                self._changed.notify_all()

    def _wait_in_line(self, wanted: int) -> None:
        self._line.append(ticket := object())
        try:
            self._changed.wait_for(lambda: self._line[0] is ticket and self._free >= wanted)
        finally:
            self._line.remove(ticket)
            self._changed.notify_all()
