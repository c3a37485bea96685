"""Who pays when a child dies, and how it comes back."""

import os
import signal
import threading
import time

import pytest

from batchline_protos.errors import ModelError
from batchline_workers.isolation import supervisor
from tests.servers import wait_until
from tests.workers.isolation.harness import has_ended
from tests.workers.isolation.misbehaving import FixedByVerdict, FourRows, Ragged, Stateful

BLAMED = "ModelError: while running this request, the model's process "
ABORTED = BLAMED + "died of SIGABRT"
TIMED_OUT = BLAMED + "was killed because a run exceeded --run-timeout-seconds (0.5)"
UNAVAILABLE = "UnavailableError: the model's process died and has not restarted; see the server's log"


def test_a_death_costs_only_the_guilty_request(isolate, caplog):
    worker = isolate()
    assert worker.errors("a", "abort", "refuse", "b", "exit", rows=[2, 1, 1, 3, 1]) == {
        1: ABORTED,
        2: "PickyError: wanted less, got more",
        4: BLAMED + "exited with status 3",
    }
    assert worker.notes("runs") == ["a", "abort", "refuse", "b", "exit"] * 2
    assert "F0101 check failed" in caplog.text


@pytest.mark.parametrize("inner", [FourRows, FixedByVerdict])
def test_retries_fill_a_fixed_batch(isolate, inner):
    assert isolate(inner).errors("good", "abort", rows=[2, 1], filled_to=4) == {1: ABORTED}


def test_retried_outputs_that_do_not_line_up_are_left_to_the_scheduler(isolate):
    with pytest.raises(ModelError, match="can't be joined"):
        isolate(Ragged).errors("narrow", "wide", "abort")


def test_a_request_on_another_lane_is_retried_with_nothing_beside_it(isolate, lanes):
    worker = isolate(lanes=3)
    innocent = lanes.submit(worker.errors, "wait")
    worker.await_runs(1)
    guilty = lanes.submit(worker.errors, "abort")
    wait_until(lambda: worker.notes("runs").count("wait") == 2)
    latecomer = lanes.submit(worker.errors, "late")
    with pytest.raises(TimeoutError):
        latecomer.result(0.2)
    worker.order("go")
    assert (innocent.result(), guilty.result(), latecomer.result()) == ({}, {0: ABORTED}, {})
    assert sorted(worker.notes("runs")) == ["abort", "abort", "late", "wait", "wait"]


def test_nothing_runs_twice_unless_the_worker_allows_it(isolate):
    worker = isolate(Stateful)
    assert worker.errors("good", "abort") == {0: ABORTED, 1: ABORTED}
    assert worker.errors("next") == {}
    assert worker.notes("runs") == ["good", "abort", "next"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_child_lost_while_idle_costs_no_request(isolate, number):
    worker = isolate(Stateful, run_timeout_seconds=0.5)
    worker.signal_child(number)
    if number == signal.SIGSTOP:
        os.waitid(os.P_PID, int(*worker.notes("children")), os.WSTOPPED)
    assert worker.errors("good") == {}
    assert worker.notes("runs") == ["good"]


def test_the_limit_holds_while_a_child_leaves_a_large_batch_unread(isolate):
    worker = isolate(Stateful, run_timeout_seconds=0.5)
    worker.signal_child(signal.SIGSTOP)
    os.waitid(os.P_PID, int(*worker.notes("children")), os.WSTOPPED)
    assert worker.errors("good", rows=[500_000]) == {}
    assert len(worker.notes("children")) == 2


def test_a_request_that_ran_out_of_time_alone_is_not_run_again(isolate):
    worker = isolate(run_timeout_seconds=0.5)
    assert worker.errors("hang") == {0: TIMED_OUT}
    assert worker.errors("good", "hang") == {1: TIMED_OUT}
    assert worker.notes("runs") == ["hang", "good", "hang", "good", "hang"]


def test_a_request_that_another_held_up_past_the_limit_is_run_again(isolate, lanes):
    worker = isolate(lanes=2, run_timeout_seconds=0.5)
    innocent = lanes.submit(worker.errors, "wait")
    worker.await_runs(1)
    guilty = lanes.submit(worker.errors, "freeze")
    wait_until(lambda: worker.notes("frozen"))
    worker.order("go")
    assert (innocent.result(), guilty.result()) == ({}, {0: TIMED_OUT})


def test_kills_during_retries_lose_nothing(isolate, lanes):
    worker = isolate()
    call = lanes.submit(worker.errors, "wait")
    for runs in (1, 2, 3):
        worker.await_runs(runs)
        worker.signal_child()
    worker.order("go")
    assert call.result() == {}


def test_kills_under_load_lose_nothing(isolate, lanes):
    worker = isolate(lanes=3)
    finished = threading.Event()

    def keep_calling():
        while not finished.is_set():
            assert worker.errors("a", "b", rows=[2, 1]) == {}

    callers = [lanes.submit(keep_calling) for _ in range(4)]
    try:
        for kills in range(5):
            wait_until(lambda kills=kills: len(worker.notes("children")) > kills)
            worker.await_runs(len(worker.notes("runs")) + 50 * (kills % 2))
            worker.signal_child()
    finally:
        finished.set()
    for caller in callers:
        caller.result()


def test_a_request_that_always_gets_its_child_killed_ends_and_holds_up_no_other(isolate):
    worker = isolate()
    assert worker.errors("kill") == {0: BLAMED + "died of SIGKILL"}
    assert len(worker.notes("runs")) == 6
    started = time.monotonic()
    assert worker.errors("good") == {}
    assert time.monotonic() - started < 1.5


def test_a_death_is_seen_even_if_a_fork_holds_the_channels(isolate):
    worker = isolate(Stateful)
    assert worker.errors("fork abort") == {0: ABORTED}
    wait_until(lambda: has_ended(*worker.notes("forks")))


def test_back_off_grows_with_deaths_and_an_answer_ends_it(isolate, monkeypatch):
    monkeypatch.setattr(supervisor, "_SECONDS_AFTER_DEATHS", (0, 1000))
    worker = isolate(Stateful)
    for _ in range(2):
        assert worker.errors("good") == {}
        assert worker.errors("abort") == {0: ABORTED}
    assert worker.errors("abort") == {0: ABORTED}
    monkeypatch.setattr(supervisor, "_WAIT_SECONDS", 0)
    assert worker.errors("good") == {0: UNAVAILABLE}
    assert len(worker.notes("children")) == 3


@pytest.mark.parametrize(("order", "cause"), [("abort", "SIGABRT"), ("change", "signature")])
def test_calls_are_refused_while_restarts_fail_and_later_ones_try_again(
    isolate, monkeypatch, caplog, order, cause
):
    monkeypatch.setattr(supervisor, "_PERSISTENCE", 2)
    worker = isolate()
    worker.order("on-load", order)
    worker.signal_child()
    assert worker.errors("a", "b") == {0: UNAVAILABLE, 1: UNAVAILABLE}
    assert [cause in message for message in caplog.messages if "not be restarted" in message] == [True] * 2
    worker.order("on-load", "")
    assert worker.errors("good") == {}


def test_a_batch_waits_for_a_failing_restart_only_once(isolate, monkeypatch):
    monkeypatch.setattr(supervisor, "_PERSISTENCE", 1)
    worker = isolate()
    worker.order("on-load", "decline")
    assert worker.errors("a", "b", "abort") == dict.fromkeys(range(3), UNAVAILABLE)
    assert len(worker.notes("closed")) == 1
