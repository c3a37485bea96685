"""Counts what becomes of a step's requests."""

from collections import defaultdict
from time import perf_counter, process_time

from batchline.bench.client import Outcome
from batchline.bench.durations import Durations
from batchline.bench.options import Load
from batchline.bench.results import Errors, Step

# A server chooses the names, so there must be a limit to how many are kept.
_MAX_DEVICES = 16


class Tally:
    """Throughput is that from its making to `stop`. Replies after that still count for the rest."""

    def __init__(self) -> None:
        self.send_lags = Durations()
        self.not_sent = 0
        self._latencies = Durations()
        self._devices: defaultdict[str, int] = defaultdict(int)
        self._errors: dict[str, Errors] = {}
        self._last: Outcome = ""
        self._started, self._cpu_started = perf_counter(), process_time()

    def add(self, outcome: Outcome, seconds: float) -> None:
        self._last = outcome
        if isinstance(outcome, str):
            self._latencies.add(seconds)
            has_room = outcome in self._devices or len(self._devices) < _MAX_DEVICES
            self._devices[outcome if has_room else "other"] += 1
        else:
            self._errors.setdefault(outcome.kind, Errors(0, outcome.message)).count += 1

    def stop(self) -> None:
        self._seconds = perf_counter() - self._started
        self._cpu_seconds = process_time() - self._cpu_started
        self._succeeded_in_time = sum(self._devices.values())

    def step(self, load: Load, mean_batch_size: float | None) -> Step:
        succeeded = sum(self._devices.values())
        is_unanswered = not isinstance(self._last, str) and self._last.is_unanswered
        return Step(
            load=load,
            seconds=round(self._seconds, 4),
            requests_per_second=round(self._succeeded_in_time / self._seconds, 3),
            succeeded=succeeded,
            latency_ms=self._latencies.percentiles(),
            errors=self._errors,
            not_sent=self.not_sent,
            send_lag_ms=self.send_lags.percentiles(),
            devices={device: count for device, count in self._devices.items() if device},
            mean_batch_size=mean_batch_size,
            client_cores=round(self._cpu_seconds / self._seconds, 3),
            server_lost=is_unanswered or (bool(self._errors) and not succeeded),
        )
