"""The figures, against a server whose behaviour is known. Upper bounds allow for a busy machine."""

import threading
import time

import numpy as np
import pytest
from msgspec.structs import replace

from batchline.bench.caveats import shared_core_caveats, step_caveats
from batchline.bench.durations import Durations, Percentiles
from batchline.bench.options import Load
from batchline.bench.table import print_report
from batchline.bench.tally import Tally
from tests.bench.scripted import measure


def test_percentiles_are_within_a_percent():
    seconds = np.random.default_rng(0).lognormal(-6, 2, 20_000)
    durations = Durations()
    for each in seconds.tolist():
        durations.add(each)
    found = durations.percentiles()
    expected = np.percentile(seconds * 1000, [50, 90, 99, 100], method="inverted_cdf")
    assert [found.p50, found.p90, found.p99, found.max] == pytest.approx(expected, rel=0.01)


def test_a_closed_loop_finds_the_latency_and_the_tail(scripted):
    scripted.script = lambda number: scripted.answer_after(0.2 if number % 5 == 4 else 0.02)
    [step] = measure(scripted.url, concurrency="8", seconds=0.6).steps
    assert 19 <= step.latency_ms.p50 < 150
    assert 198 <= step.latency_ms.p99 <= step.latency_ms.max < 2000
    assert 20 < step.requests_per_second < 8 / 0.056 * 1.3
    assert step.succeeded == len(scripted.received) - 1
    assert (step.mean_batch_size, step.errors, step.server_lost) == (3, {}, False)


def test_the_warm_up_is_not_counted(scripted):
    scripted.script = lambda number: (503, {"error": "cold"}) if number == 1 else scripted.answer_after(0.005)
    [step] = measure(scripted.url, warmup_seconds=0.3).steps
    assert step.errors == {}
    assert 0 < step.succeeded < len(scripted.received) - 2


def test_an_open_loop_keeps_arriving_through_a_stall(scripted):
    one_at_a_time = threading.Lock()

    def script(number):
        with one_at_a_time:
            return scripted.answer_after(0.4 * (number == 1))

    scripted.script = script
    [step] = measure(scripted.url, rate="100", seconds=0.5).steps
    assert step.succeeded == pytest.approx(100 * step.seconds, rel=0.3)
    # A closed loop would have seen one slow request.
    assert step.latency_ms.p50 > 80


def test_requests_past_the_bound_are_counted_and_not_sent(scripted):
    scripted.script = lambda number: scripted.answer_after(0.5 * (number > 0))
    report = measure(scripted.url, rate="1000000", max_outstanding=3)
    assert (report.steps[0].succeeded, len(scripted.received)) == (3, 4)
    assert report.steps[0].not_sent > 10_000
    assert any("were not sent" in warning for warning in report.warnings)


def test_a_stalled_client_shows_in_the_latency_and_is_named(scripted, monkeypatch):
    add, stalls = Tally.add, [0.25]

    def add_slowly(*arguments):
        time.sleep(stalls.pop() if stalls else 0)
        add(*arguments)

    monkeypatch.setattr(Tally, "add", add_slowly)
    report = measure(scripted.url, rate="100", seconds=0.5)
    assert report.steps[0].latency_ms.p90 > 100
    assert any("behind its schedule" in warning for warning in report.warnings)


def test_errors_and_devices_are_counted_by_kind_and_stay_text(scripted, capsys):
    answers = [
        (200, {"parameters": {"device": "npu"}}),
        (200, {"parameters": {"device": "[red]cpu"}}),
        (503, {"error": "full\x1b[2J\nforged"}),
        (500, ["odd"]),
    ]
    scripted.script = lambda number: answers[number % 4]
    report = measure(scripted.url, concurrency="4,5")
    step = report.steps[0]
    assert {kind: each.message for kind, each in step.errors.items()} == {
        "503": "full\x1b[2J\nforged",
        "500": '["odd"]',
    }
    counts = [*step.devices.values(), *(each.count for each in step.errors.values())]
    assert len(counts) == 4
    assert max(counts) - min(counts) <= 1
    print_report(report)
    text = capsys.readouterr().out
    assert r"failed (503): full\x1b[2J\nforged" in text
    assert "[red]cpu" in text
    assert "p99 latency" in text


@pytest.mark.parametrize("load", [{"concurrency": "2,4"}, {"rate": "100,200"}])
@pytest.mark.parametrize("kind", ["timeout", "connection"])
def test_a_server_that_hangs_or_hangs_up_ends_the_run(scripted, load, kind):
    def script(number):
        if number < 2:
            return 200, {}
        return scripted.answer_after(60) if kind == "timeout" else None

    scripted.script = script
    [step] = measure(scripted.url, timeout_seconds=0.4, seconds=0.15, **load).steps
    assert (step.succeeded, step.server_lost, list(step.errors)) == (1, True, [kind])


def test_a_busy_client_is_named():
    tally = Tally()
    tally.stop()
    calm = replace(
        tally.step(Load(concurrency=1), None),
        succeeded=1000,
        client_cores=0.1,
        latency_ms=Percentiles(50, 60, 70, 80),
        send_lag_ms=Percentiles(0.1, 1, 3, 4),
    )
    busy = replace(calm, client_cores=0.95)
    assert [*step_caveats(calm), *shared_core_caveats([calm], 2), *shared_core_caveats([busy], 16)] == []
    assert "the client is the limit" in next(step_caveats(busy))
    assert "too few cores" in next(shared_core_caveats([calm, busy], 2))
