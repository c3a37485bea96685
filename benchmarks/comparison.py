"""Batchline's defaults against rivals: pick each rival's best settings, check answers, then take turns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median

from benchmarks.answers import Outcome, check_examples
from benchmarks.dialects import Transport
from benchmarks.load import Load, Measurement
from benchmarks.models import Model
from benchmarks.processes import LOAD_CORE, SERVER_CORE
from benchmarks.report import Ratio, Report, Row, announce
from benchmarks.servers import Batchline, Running, Server, serving


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: int
    """The length of one timed run."""


@dataclass(frozen=True)
class Workload:
    summary: str
    model: Model
    transport: Transport
    connections: int
    rivals: Mapping[str, Sequence[Server]]
    """Each rival's candidate settings, of which the fastest competes."""
    pinned: bool = False
    """Whether the server and the load generator get one core each."""
    least_seconds: int = 1
    """For requests so slow that a usual run would hold too few of them."""


@dataclass
class Contestant:
    running: Running
    load: Load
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

    @property
    def rates(self) -> list[float]:
        return [measurement.rate for measurement in self.rounds]


def compare(workload: Workload, effort: Effort, ours: Batchline | None = None) -> Report:
    effort = Effort(effort.rounds, max(effort.seconds, workload.least_seconds))
    servers = {"Batchline": ours or Batchline()} | {
        label: _fastest(candidates, workload, effort) for label, candidates in workload.rivals.items()
    }
    with ExitStack() as stack:
        entered = {label: stack.enter_context(enter(server, workload)) for label, server in servers.items()}
        order = list(entered.values())
        for contestant in order:
            contestant.warm_up(effort.seconds)
        for number in range(effort.rounds):
            announce(f"  round {number + 1} of {effort.rounds}")
            for contestant in order:
                contestant.rounds.append(contestant.measure(effort.seconds))
            order.append(order.pop(0))
        for contestant in order:
            contestant.outcomes += contestant.check()
    title = f"{workload.summary}, {workload.transport.value}, connections: {workload.connections}"
    rows = [_row(label, contestant, entered["Batchline"]) for label, contestant in entered.items()]
    faults = [
        f"{row['settings']}: {row['errors']} errors and {row['wrong']} wrong answers"
        for row, server in zip(rows, servers.values(), strict=True)
        if isinstance(server, Batchline) and (row["errors"] or row["wrong"])
    ]
    return Report(title, rows, faults)


@contextmanager
def enter(server: Server, workload: Workload) -> Iterator[Contestant]:
    server_core, load_core = (SERVER_CORE, LOAD_CORE) if workload.pinned else (None, None)
    with serving(server, workload.model, workload.transport, server_core) as running:
        yield Contestant(running, Load(running, workload.connections, load_core))


def _fastest(candidates: Sequence[Server], workload: Workload, effort: Effort) -> Server:
    """The trial's figures are thrown away: the best of several noisy runs would flatter the winner."""

    def trial(server: Server) -> float:
        with enter(server, workload) as contestant:
            contestant.check()  # The first answer doesn't show that every worker is up.
            rate = contestant.load.run(effort.seconds).rate
        announce(f"  trial of {server}: {rate:,.0f} requests/s")
        return rate

    return max(candidates, key=trial) if len(candidates) > 1 else candidates[0]


def _row(label: str, contestant: Contestant, ours: Contestant) -> Row:
    return {
        "server": label,
        "requests_per_s": median(contestant.rates),
        "p50_ms": median(measurement.p50_ms for measurement in contestant.rounds),
        "p99_ms": median(measurement.p99_ms for measurement in contestant.rounds),
        "batchline_ratio": None if contestant is ours else Ratio.of_rounds(ours.rates, contestant.rates),
        "errors": contestant.outcomes[Outcome.FAILED],
        "checked": contestant.outcomes[Outcome.RIGHT] + contestant.outcomes[Outcome.WRONG],
        "wrong": contestant.outcomes[Outcome.WRONG],
        "settings": str(contestant.running.server),
    }
