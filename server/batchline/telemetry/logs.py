"""Logs go to stderr: for people by default, or as one JSON object on each line."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from batchline.options import LogOptions

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def configure_logging(options: LogOptions) -> None:
    handler = _StderrHandler()
    handler.setFormatter(_JsonFormatter() if options.log_format == "json" else _TextFormatter())
    level = logging.getLevelNamesMapping()[options.log_level.upper()]
    # Libraries have their say only when something is wrong.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("batchline").setLevel(level)
    logging.captureWarnings(True)


def one_line(text: str) -> str:
    """Names from a caller or a file can't start a line of their own, or steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class _StderrHandler(logging.Handler):
    """Looks stderr up each time, as a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
        except Exception:
            self.handleError(record)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%H:%M:%S")
        line = f"{time} {record.levelname.lower():7} {one_line(record.getMessage())}"
        if not record.exc_info:
            return line
        return "\n    ".join([line, *map(one_line, self.formatException(record.exc_info).split("\n"))])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)
