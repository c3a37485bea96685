"""Batchline's defaults against rivals: pick each rival's best settings, check answers, then take turns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from benchmarks.answers import Outcome
from benchmarks.contestants import Contestant, Seat
from benchmarks.dialects import Transport
from benchmarks.load import Load, Measurement
from benchmarks.models import Model
from benchmarks.peers.bare import BareEngine, OwnLoad
from benchmarks.processes import LOAD_CORE, SERVER_CORE
from benchmarks.report import Ratio, Report, Row, announce
from benchmarks.servers import Batchline, Running, Server, serving

OURS = "Batchline"
TRITON = "Triton"
NATIVE_TRITON = "native Triton (estimate)"

_WARM_UP_S = 1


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
    rival_connections: int | None = None
    """Where they differ from Batchline's."""
    native_speedup: float | None = None
    """Triton's native ONNX backend over its Python backend, as measured once with a build from source."""


@dataclass(frozen=True)
class Comparison(Report):
    rounds: dict[str, list[Measurement]] = field(default_factory=dict)
    """By label, for each contestant that finished, and for the estimate of native Triton."""
    left_out: list[str] = field(default_factory=list)
    """The rivals that kept failing."""


def compare(
    workload: Workload,
    effort: Effort,
    ours: Batchline | None = None,
    before_stopping: Callable[[Running], None] = lambda running: None,
) -> Comparison:
    """`before_stopping` is given Batchline once it has answered its last request."""
    seconds = max(effort.seconds, workload.least_seconds)
    theirs = replace(workload, connections=workload.rival_connections or workload.connections)
    servers = {OURS: ours or Batchline()} | {
        label: _fastest(candidates, theirs, seconds) for label, candidates in workload.rivals.items()
    }
    with ExitStack() as stack:
        seats = {
            label: stack.enter_context(_seat(server, workload if label == OURS else theirs))
            for label, server in servers.items()
        }
        order = list(seats.values())
        for seat in order:
            seat.play(lambda contestant: contestant.warm_up(_WARM_UP_S))
        for number in range(effort.rounds):
            announce(f"  round {number + 1} of {effort.rounds}")
            for seat in order:
                seat.play(lambda contestant: contestant.take_turn(seconds))
            order.append(order.pop(0))
        for seat in order:
            seat.play(Contestant.check_again)
        seats[OURS].play(lambda contestant: before_stopping(contestant.running))
    return _describe(workload, servers, seats)


@contextmanager
def enter(server: Server, workload: Workload) -> Iterator[Contestant]:
    server_core, load_core = (SERVER_CORE, LOAD_CORE) if workload.pinned else (None, None)
    with serving(server, workload.model, workload.transport, server_core) as running:
        is_bare = isinstance(server, BareEngine)
        yield Contestant(
            running, OwnLoad(running) if is_bare else Load(running, workload.connections, load_core)
        )


def _seat(server: Server, workload: Workload) -> closing[Seat]:
    return closing(Seat(partial(enter, server, workload), may_crash=not isinstance(server, Batchline)))


def _fastest(candidates: Sequence[Server], workload: Workload, seconds: int) -> Server:
    """The trial's figures are thrown away: the best of several noisy runs would flatter the winner."""

    def run_once(contestant: Contestant) -> None:
        contestant.check()  # The first answer doesn't show that every worker is up.
        contestant.rounds.append(contestant.load.run(seconds))

    def trial(server: Server) -> float:
        with _seat(server, workload) as seat:
            seat.play(run_once)
        rate = seat.rounds[0].rate if seat.rounds else 0
        announce(f"  trial of {server}: {rate:,.0f} requests/s")
        return rate

    return max(candidates, key=trial) if len(candidates) > 1 else candidates[0]


def _describe(workload: Workload, servers: Mapping[str, Server], seats: Mapping[str, Seat]) -> Comparison:
    rounds = {label: seat.rounds for label, seat in seats.items() if not seat.is_out}
    rows, faults, notes = [], [], []
    for label, seat in seats.items():
        if seat.crashes:
            fate = "is left out" if seat.is_out else "was restarted"
            notes.append(f"{label} {fate}. Failures: {len(seat.crashes)}, the last: {seat.crashes[-1]}")
        if seat.is_out:
            continue
        errors, right, wrong = (
            seat.outcomes[each] for each in (Outcome.FAILED, Outcome.RIGHT, Outcome.WRONG)
        )
        counts = {"errors": errors, "checked": right + wrong, "wrong": wrong}
        rows.append(_figures(label, rounds) | counts | {"settings": str(servers[label])})
        if isinstance(servers[label], Batchline) and (errors or wrong):
            faults.append(f"{servers[label]}: {errors} errors and {wrong} wrong answers")
        if label == TRITON and (speedup := workload.native_speedup):
            rounds[NATIVE_TRITON] = [_sped_up(measurement, speedup) for measurement in seat.rounds]
            basis = {
                "p99_ms": None,
                "settings": f"not run: {speedup:.3g}x the speed of the Python backend above",
            }
            rows.append(_figures(NATIVE_TRITON, rounds) | dict.fromkeys(counts) | basis)
        elif label == TRITON:
            notes.append("Triton is its Python backend. No factor for its native one is known here.")
    title = f"{workload.summary}, {workload.transport.value}, connections: {workload.connections}"
    return Comparison(title, rows, faults, notes, rounds, [label for label in seats if label not in rounds])


def _sped_up(measurement: Measurement, speedup: float) -> Measurement:
    """In a closed loop, latency falls as much as the rate rises."""
    return Measurement(
        measurement.rate * speedup, measurement.p50_ms / speedup, measurement.p99_ms / speedup, 0
    )


def _figures(label: str, rounds: Mapping[str, Sequence[Measurement]]) -> Row:
    our_rates, rates = ([measurement.rate for measurement in rounds[each]] for each in (OURS, label))
    return {
        "server": label,
        "requests_per_s": median(rates),
        "p50_ms": median(measurement.p50_ms for measurement in rounds[label]),
        "p99_ms": median(measurement.p99_ms for measurement in rounds[label]),
        "batchline_ratio": None if label == OURS else Ratio.of_rounds(our_rates, rates),
    }
