from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import EXPERIMENTS
from benchmarks.comparison import NATIVE_TRITON, OURS, TRITON
from benchmarks.load import Measurement
from benchmarks.targets import TARGETS, Rounds, Target, Verdict, score
from benchmarks.workloads import WORKLOADS

TWICE_THE_BEST = Target("w4-json", "Image as JSON", ("mosec", TRITON), 2)


def rounds(ours: float, rivals: dict[str, float]) -> Rounds:
    rates = {OURS: ours} | rivals
    return {label: [Measurement(rate, 1000 / rate, 2000 / rate, 0)] for label, rate in rates.items()}


@pytest.mark.parametrize(
    ("rivals", "verdict"),
    [
        ({"mosec": 50, TRITON: 10}, Verdict.MET),
        ({"mosec": 10, TRITON: 51}, Verdict.MISSED),
        ({"mosec": 10, TRITON: 40, NATIVE_TRITON: 60}, Verdict.MISSED),
        ({"mosec": 10}, Verdict.UNDECIDED),
        ({"mosec": 60}, Verdict.MISSED),
        ({}, Verdict.UNDECIDED),
    ],
    ids=["ahead", "behind one", "behind the estimate", "one is out", "behind the one left", "all are out"],
)
def test_every_rival_must_be_beaten(rivals: dict[str, float], verdict: Verdict) -> None:
    assert score(TWICE_THE_BEST, rounds(100, rivals)).verdict is verdict


def test_speed_with_faults_meets_nothing() -> None:
    fast = rounds(100, {"mosec": 1, TRITON: 1})
    assert score(TWICE_THE_BEST, fast, faulty=True).verdict is Verdict.UNDECIDED


def test_lower_latency_is_a_lead_and_only_named_rivals_count() -> None:
    target = Target("w1", "p99", ("mosec",), 1, "p99_ms")
    result = score(target, rounds(100, {"mosec": 50, TRITON: 200, NATIVE_TRITON: 300}))
    assert (result.verdict, result.measured.median, result.estimated) == (Verdict.MET, 2, None)


def test_every_target_can_be_run() -> None:
    assert {target.name for target in TARGETS} <= set(WORKLOADS | EXPERIMENTS)


def test_chart_shows_figures_and_gaps(tmp_path: Path) -> None:
    pytest.importorskip("matplotlib")
    from benchmarks.chart import draw

    measured = rounds(100, {"mosec": 10, TRITON: 40, NATIVE_TRITON: 80})
    file = tmp_path / "chart.svg"
    draw([score(TWICE_THE_BEST, measured), score(TWICE_THE_BEST, {})], "a machine", file)
    assert ElementTree.parse(file).getroot().tag.endswith("svg")
    for caption in ("2.50x, missed", "est. 1.25x", "not measured", "a machine"):
        assert caption in file.read_text()
