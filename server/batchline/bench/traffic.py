"""When requests are sent: as others are answered, or on a schedule."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from time import perf_counter

from batchline.bench.client import Outcome, Send
from batchline.bench.tally import Tally

# Without a pause, callers would spin on a port that refuses them.
_RECONNECT_SECONDS = 0.1
_LEAST_TICK_SECONDS = 0.0002


class Traffic(ABC):
    def __init__(self, send: Send, messages: Sequence[bytes]) -> None:
        self.tally = Tally()
        """Replaced when the warm-up ends."""
        self.drained = asyncio.Event()
        """Set once it has stopped and every request has ended."""
        self._loop = asyncio.get_running_loop()
        self._send = send
        self._messages = cycle(messages)
        self._outstanding = 0
        self._stopped = threading.Event()

    @abstractmethod
    def start(self) -> None: ...

    def stop(self) -> None:
        self._stopped.set()
        if not self._outstanding:
            self.drained.set()

    def _request(self, since: float) -> None:
        self._outstanding += 1
        self._send(next(self._messages), partial(self._ended, since))

    def _ended(self, since: float, outcome: Outcome) -> None:
        self.tally.add(outcome, perf_counter() - since)
        self._outstanding -= 1
        if not self._stopped.is_set():
            self._after(outcome)
        elif not self._outstanding:
            self.drained.set()

    @abstractmethod
    def _after(self, outcome: Outcome) -> None: ...


class ClosedLoop(Traffic):
    """Each caller sends its next request when its last is answered."""

    def __init__(self, send: Send, messages: Sequence[bytes], callers: int) -> None:
        super().__init__(send, messages)
        self._callers = callers

    def start(self) -> None:
        for _ in range(self._callers):
            self._call()

    def _after(self, outcome: Outcome) -> None:
        if isinstance(outcome, str) or not outcome.is_unanswered:
            self._request(perf_counter())
        else:
            self._loop.call_later(_RECONNECT_SECONDS, self._call)

    def _call(self) -> None:
        if not self._stopped.is_set():
            self._request(perf_counter())


class OpenLoop(Traffic):
    """Evenly spaced arrivals. Each is timed from when it was due, so that no stall is hidden."""

    def __init__(self, send: Send, messages: Sequence[bytes], rate: float, max_outstanding: int) -> None:
        super().__init__(send, messages)
        self._rate = rate
        self._max_outstanding = max_outstanding
        self._arrivals = 0
        # The loop's timers count whole milliseconds, and their error would be added to every latency.
        self._clock = threading.Thread(target=self._tick, name="arrivals", daemon=True)

    def start(self) -> None:
        self._started = perf_counter()
        self._clock.start()

    def stop(self) -> None:
        super().stop()
        self._clock.join()

    def _after(self, outcome: Outcome) -> None:
        """Replies have no say in the schedule."""

    def _due_by(self, now: float) -> int:
        return int((now - self._started) * self._rate) + 1

    def _time_of(self, arrival: int) -> float:
        return self._started + arrival / self._rate

    def _tick(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            now = perf_counter()
            self._loop.call_soon_threadsafe(self._send_due)
            pause = max(self._time_of(self._due_by(now)) - perf_counter(), _LEAST_TICK_SECONDS)

    def _send_due(self) -> None:
        if self._stopped.is_set():
            return
        due = range(self._arrivals, self._due_by(perf_counter()))
        sent = due[: self._max_outstanding - self._outstanding]
        for scheduled in map(self._time_of, sent):
            self.tally.send_lags.add(perf_counter() - scheduled)
            self._request(scheduled)
        self.tally.not_sent += len(due) - len(sent)
        self._arrivals = due.stop
