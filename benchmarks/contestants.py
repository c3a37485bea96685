"""A server under load, and what happens when a rival crashes."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

from benchmarks import BenchmarkError
from benchmarks.answers import Outcome, check_examples
from benchmarks.load import Load, Measurement
from benchmarks.peers.bare import OwnLoad
from benchmarks.report import announce
from benchmarks.servers import Running

MOST_RESTARTS = 3


@dataclass
class Contestant:
    running: Running
    load: Load | OwnLoad
    rounds: list[Measurement] = field(default_factory=list)
    outcomes: Counter[Outcome] = field(default_factory=Counter)

    def measure(self, seconds: int) -> Measurement:
        measurement = self.load.run(seconds)
        self.outcomes[Outcome.FAILED] += measurement.errors
        self.load.drain()
        return measurement

    def check(self) -> Counter[Outcome]:
        return check_examples(self.running.client, self.running.deployment.model)

    def warm_up(self, seconds: int) -> None:
        """Checks answers for the whole of an untimed run; in a timed one, checking would take a share."""
        outcomes: Counter[Outcome] = Counter()
        with ThreadPoolExecutor(1) as background:
            run = background.submit(self.measure, seconds)
            while not run.done():
                outcomes += self.check()
            run.result()
        self.outcomes += outcomes

    def take_turn(self, seconds: int) -> None:
        self.rounds.append(self.measure(seconds))

    def check_again(self) -> None:
        self.outcomes += self.check()


class Seat:
    """A contestant's place in a comparison, and its results, which outlast its process.

    One that may crash is started afresh and repeats the step, until it has crashed too often and is out.
    Any other's failure is raised.
    """

    def __init__(self, launch: Callable[[], AbstractContextManager[Contestant]], *, may_crash: bool) -> None:
        self.rounds: list[Measurement] = []
        self.outcomes: Counter[Outcome] = Counter()
        self.crashes: list[str] = []
        self._launch = launch
        self._may_crash = may_crash
        self._held = ExitStack()
        self._contestant: Contestant | None = None

    @property
    def is_out(self) -> bool:
        return len(self.crashes) > MOST_RESTARTS

    def play(self, step: Callable[[Contestant], object]) -> None:
        while not self.is_out:
            try:
                step(self._contestant or self._start())
                return
            except BenchmarkError as error:
                if not self._may_crash:
                    raise
                # A dead server's exit status says more than the request that found it dead.
                reason = self.close() or error
                self.crashes.append(str(reason).splitlines()[0])
                announce(f"  {self.crashes[-1]}")

    def close(self) -> BenchmarkError | None:
        """Stops the process. Returns how it died, if it may and did."""
        self._contestant = None
        try:
            self._held.close()
        except BenchmarkError as death:
            if not self._may_crash:
                raise
            return death
        return None

    def _start(self) -> Contestant:
        self._contestant = self._held.enter_context(self._launch())
        self._contestant.rounds, self._contestant.outcomes = self.rounds, self.outcomes
        if self.crashes:
            self._contestant.check()  # A fresh process must not be timed cold.
        return self._contestant
