"""Carries what a child prints and logs into the server's log.

Both share one pipe, which keeps them in order. A mark tells a log record from plain output.
"""

import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import IO

log = logging.getLogger("batchline.isolation")

_MARK = "\x1e"
_LOADED = "loaded"
_MARKED_LINE = re.compile(rf"(.*?){_MARK}(\d{{1,3}}|{_LOADED}) (.*)")
_LINE_BYTES = 2000
_TAIL_LINES = 100
_LINES_PER_SECOND = 200
_DRAIN_SECONDS = 2


class RecordWriter(logging.Handler):
    """The child's only log handler."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            for line in self.format(record).splitlines():
                _write_marked(record.levelno, line)
        except Exception:
            self.handleError(record)


def mark_loaded() -> None:
    """Called by the child, since only it knows which of its lines came before."""
    _write_marked(_LOADED, "")


def _write_marked(label: int | str, text: str) -> None:
    # One short write is never mixed with another thread's.
    os.write(2, f"{_MARK}{label} {text}".encode(errors="replace")[:_LINE_BYTES] + b"\n")


class OutputReader:
    """Logs a child's lines, on a thread of its own, and closes the pipe at their end."""

    def __init__(self, pipe: IO[bytes], name: str) -> None:
        self._name = name
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._plain_level = logging.DEBUG
        self._second = self._lines_this_second = 0
        self._thread = threading.Thread(target=self._read, args=(pipe,), name=f"output-{name}", daemon=True)
        self._thread.start()

    def finish(self) -> str:
        """Waits for the rest of a dead child's output, and returns the last plain lines."""
        self._thread.join(_DRAIN_SECONDS)
        return "\n".join(self._tail.copy())

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in _lines(pipe):
                marked = _MARKED_LINE.fullmatch(line)
                plain, label, record = marked.groups() if marked else (line, "", "")
                if plain:
                    self._log_plain(plain)
                if label == _LOADED:
                    self._plain_level, self._lines_this_second = logging.WARNING, 0
                elif label:
                    log.log(int(label), "%s: %s", self._name, record)

    def _log_plain(self, line: str) -> None:
        self._tail.append(line)
        if (second := int(time.monotonic())) != self._second:
            self._second, self._lines_this_second = second, 0
        self._lines_this_second += 1
        if self._lines_this_second <= _LINES_PER_SECOND:
            log.log(self._plain_level, "%s: %s", self._name, line)
        elif self._lines_this_second == _LINES_PER_SECOND + 1:
            log.log(self._plain_level, "%s prints too much: some lines are left out", self._name)


def _lines(pipe: IO[bytes]) -> Iterator[str]:
    """Cuts a long line short, unless a mark shows that something else began on it."""
    at_start = True
    while piece := pipe.readline(_LINE_BYTES + 1):
        text = piece.decode(errors="replace").rstrip("\r\n")
        if at_start:
            yield text
        elif _MARK in text:
            yield text[text.index(_MARK) :]
        at_start = piece.endswith(b"\n")
