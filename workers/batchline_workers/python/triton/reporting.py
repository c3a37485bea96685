"""A Triton model's log, which goes to the server's, and its custom metrics, which go nowhere."""

import logging
from functools import cache, partialmethod

log = logging.getLogger("batchline.python")


class _Logger:
    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG

    def __init__(self) -> None:
        self.LogLevel = self

    def log(self, message: str, level: int = INFO) -> None:
        log.log(level, "%s", message)

    log_info = partialmethod(log, level=INFO)
    log_warn = partialmethod(log, level=WARNING)
    log_error = partialmethod(log, level=ERROR)
    log_verbose = partialmethod(log, level=VERBOSE)


Logger = _Logger()


class Metric:
    """Keeps its value, which a model may read back."""

    def __init__(self, labels: object = None, buckets: object = None) -> None:
        self._value = 0.0

    def increment(self, value: float) -> None:
        self._value += value

    def set(self, value: float) -> None:
        self._value = value

    def observe(self, value: float) -> None:
        """A histogram can't be read back, so there is nothing to keep."""

    def value(self) -> float:
        return self._value


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = range(3)
    Metric = Metric

    def __init__(self, name: str, description: str, kind: int) -> None:
        warn_once("its custom metrics are not exported")


@cache
def warn_once(message: str) -> None:
    log.warning("%s", message)
