"""The speeds that Batchline aims for, and whether a run reached them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from benchmarks.comparison import NATIVE_TRITON, OURS, TRITON
from benchmarks.experiments.plain import PLAIN
from benchmarks.load import Measurement
from benchmarks.report import Ratio, Report
from benchmarks.workloads import BARE_ENGINE

Rounds = Mapping[str, Sequence[Measurement]]


class Verdict(Enum):
    MET = "met"
    MISSED = "missed"
    UNDECIDED = "undecided"
    """It was skipped, a rival that might have changed it did not finish, or Batchline was at fault."""


@dataclass(frozen=True)
class Target:
    name: str
    """Of the workload or experiment that measures it."""
    summary: str
    rivals: tuple[str, ...]
    """The best of them counts."""
    least: float
    figure: str = "rate"
    """A field of `Measurement`."""

    def lead(self, rounds: Rounds, rival: str) -> Ratio:
        """Above 1 where Batchline is better, whether the figure is a rate or a latency."""
        ours, theirs = ([getattr(each, self.figure) for each in rounds[label]] for label in (OURS, rival))
        return Ratio.of_rounds(ours, theirs) if self.figure == "rate" else Ratio.of_rounds(theirs, ours)


_PEERS = ("mosec", TRITON)
TARGETS = (
    Target("w1", "Small REST", ("mosec",), 2),
    Target("w1", "Small REST, p99 latency", ("mosec",), 1, "p99_ms"),
    Target("w2", "Small gRPC", (TRITON,), 2),
    Target("w3", "One connection, median latency", (TRITON,), 1, "p50_ms"),
    Target("w4-json", "Image as JSON", _PEERS, 2),
    Target("w4-binary", "Image as binary", _PEERS, 1.2),
    Target("w4-grpc", "Image over gRPC", (TRITON,), 1.2),
    Target("w5-bare", "MiniLM", (BARE_ENGINE,), 0.95),
    Target("resnet-bare", "ResNet-18", (BARE_ENGINE,), 0.95),
    Target("xmodel", "YOLOX xmodel", (BARE_ENGINE,), 0.95),
    Target("w1-traced", "1% of traces sampled", (PLAIN,), 0.9),
    Target("w1-connections", "1,000 connections", (PLAIN,), 0.75),
    Target("w1-models", "20 models", (PLAIN,), 0.75),
)


@dataclass(frozen=True)
class Score:
    target: Target
    verdict: Verdict
    rival: str | None = None
    """The best that finished."""
    measured: Ratio | None = None
    estimated: Ratio | None = None
    """Over Triton's native backend."""


def score(target: Target, rounds: Rounds, *, faulty: bool = False) -> Score:
    leads = {rival: target.lead(rounds, rival) for rival in target.rivals if rival in rounds}
    if not leads:
        return Score(target, Verdict.UNDECIDED)
    best = min(leads, key=lambda rival: leads[rival].median)
    estimated = target.lead(rounds, NATIVE_TRITON) if TRITON in leads and NATIVE_TRITON in rounds else None
    if any(lead.median < target.least for lead in (leads[best], estimated) if lead):
        verdict = Verdict.MISSED
    else:
        verdict = Verdict.MET if len(leads) == len(target.rivals) and not faulty else Verdict.UNDECIDED
    return Score(target, verdict, best, leads[best], estimated)


def summarize(scores: Sequence[Score], machine: str) -> Report:
    rows = [
        {
            "name": each.target.name,
            "workload": each.target.summary,
            "over": each.rival,
            "target": f"{each.target.least:g}x",
            "measured": each.measured,
            "over_native_triton_estimate": each.estimated,
            "verdict": each.verdict.value,
        }
        for each in scores
    ]
    notes = [
        "Ratios are the median of the rounds, with the lowest and highest. Above 1, Batchline is better.",
        "Triton is run with its Python backend. Where its native one is estimated, that must be beaten too.",
    ]
    return Report(f"Targets, on {machine}", rows, notes=notes)
