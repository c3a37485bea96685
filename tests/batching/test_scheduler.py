"""Scheduling, one situation at a time, on a fake clock."""

import weakref

import numpy as np
import pytest

from batchline_batching.arbiter import Arbiter
from batchline_protos.errors import AbandonedError, ExpiredError, UnavailableError
from batchline_protos.messages import Reply
from tests.batching.harness import POISON, FakeLoop, Rig, TimedRig


def firsts(rig):
    return [batch.inputs["x"][:, 0].tolist() for batch in rig.batches]


def busy(**options):
    rig = Rig(**options)
    rig.send(0)
    rig.loop.advance()
    return rig


def test_an_idle_model_adds_no_delay():
    rig = Rig()
    _, outcomes = rig.send(1)
    rig.drain()
    assert (outcomes[0]["y"], rig.clock()) == (1, 0)


def test_a_delay_holds_a_partial_batch_for_just_that_long():
    rig = Rig(max_delay_ms=10, max_batch_size=3)
    rig.send(1)
    rig.loop.advance(0.009)
    rig.send(2)
    rig.drain()
    assert not rig.batches
    rig.loop.advance(0.0011)
    rig.drain()
    assert firsts(rig) == [[1, 2]]


def test_a_full_batch_is_not_held_behind_an_older_partial_one():
    rig = Rig(max_delay_ms=10, max_batch_size=2)
    for values in ([1, 1], 2, 3):
        rig.send(values)
    rig.drain()
    assert firsts(rig) == [[2, 3]]


def test_only_equal_parameters_share_a_batch():
    rig = busy()
    for value, parameters in enumerate(
        [{"k": 1}, {"k": True}, {}, {"k": 1, "timeout": 10**6}, {"priority": 2}], 1
    ):
        rig.send(value, **parameters)
    rig.drain()
    assert sorted(firsts(rig)) == [[0], [1, 4], [2], [3, 5]]


def test_the_queue_is_bounded_in_bytes():
    rig = busy(max_queue_bytes=100)
    _, larger_than_the_bound = rig.send([1] * 20, priority=3)
    with pytest.raises(UnavailableError, match="max-queue-bytes"):
        rig.send(2, priority=3)
    rig.send([3] * 10)
    assert isinstance(larger_than_the_bound[0], UnavailableError)
    _, low = rig.send(4, priority=3)
    with pytest.raises(UnavailableError):
        rig.send([5] * 10)
    assert not low, "it was dropped although that could not make room"


def test_a_burst_is_not_refused_while_a_lane_is_idle():
    rig = Rig(max_queue=1)
    outcomes = [rig.send(value)[1] for value in (1, 2)]
    rig.drain()
    assert [each[0]["y"] for each in outcomes] == [1, 2]


def test_an_urgent_request_goes_between_the_pieces_of_a_large_one():
    rig = Rig(max_batch_size=2)
    _, large = rig.send([[1], [2], [3], [4], [5]])
    rig.loop.advance()
    rig.send(9, priority=1)
    rig.drain()
    assert firsts(rig) == [[1, 2], [9], [3, 4], [5]]
    assert large[0]["y"].ravel().tolist() == [1, 2, 3, 4, 5]


def test_pieces_that_finish_out_of_order_are_joined_in_order():
    rig = Rig(max_batch_size=1, lanes=3)
    _, outcomes = rig.send([[1], [2], [3]])
    rig.loop.advance()
    for lane in (2, 1, 0):
        rig.finish(lane)
    assert outcomes[0]["y"].ravel().tolist() == [1, 2, 3]


def test_the_rest_of_an_expired_request_never_runs():
    rig = Rig(max_batch_size=1)
    _, outcomes = rig.send([[1], [2], [3]], timeout=1000)
    rig.loop.advance(0.00099)
    assert not outcomes
    rig.loop.advance(0.00002)
    assert isinstance(outcomes[0], ExpiredError)
    rig.drain()
    assert firsts(rig) == [[1]]


def test_an_overdue_request_does_not_run_while_its_timer_waits_its_turn():
    rig = Rig()
    rig.send(1)
    _, overdue = rig.send(2, timeout=1000)
    rig.loop.now += 0.002
    rig.drain()
    assert isinstance(overdue[0], ExpiredError)
    assert firsts(rig) == [[1]]


def test_a_split_request_holds_no_finished_pieces():
    rig = Rig(max_batch_size=1)
    job, _ = rig.send([[1]] * 100)
    rig.loop.advance()
    for _ in range(50):
        rig.finish()
    assert len(job.split.pieces) == 1


def test_a_guilty_request_is_found_by_halves():
    rig = Rig(max_batch_size=16)
    outcomes = [rig.send(POISON if value == 11 else value)[1] for value in range(16)]
    rig.drain()
    assert [isinstance(each[0], Reply) for each in outcomes] == [value != 11 for value in range(16)]
    assert len(rig.batches) == 1 + 2 * 4


def test_a_stream_of_bad_requests_costs_little_more_than_running_each_alone():
    rng = np.random.default_rng(0)
    rig = TimedRig(lambda rows, *_: 0.01 + 0.001 * rows)
    rate = rig.closed_loop(64, 2000, lambda: [rng.choice([POISON, 1])])
    assert rate > 0.8 / 0.011
    assert rig.closed_loop(64, 4000) > 4 / 0.011, "batches did not grow back"


def test_a_callback_that_raises_strands_nobody(caplog):
    rig = Rig()
    rig.send(1, lambda outcome: 1 / 0)
    _, outcomes = rig.send(2)
    rig.drain()
    assert outcomes[0]["y"] == 2
    assert "could not be delivered" in caplog.text


@pytest.mark.parametrize("cancelled", [False, True])
def test_an_ended_request_is_freed_without_the_garbage_collector(cancelled):
    rig = Rig(max_batch_size=1)
    job, _ = rig.send([[1], [2], [3]], timeout=10**6)
    tensor = weakref.ref(job.request.inputs["x"])
    rig.loop.advance()
    if cancelled:
        rig.scheduler.fail(job, AbandonedError())
    rig.drain()
    rig.batches.clear()
    del job
    assert tensor() is None


def test_a_busy_model_starves_no_other_and_cores_go_to_who_has_fewest():
    loop, arbiter = FakeLoop(), Arbiter(4)
    heavy, light = (Rig(loop, arbiter, max_batch_size=1) for _ in range(2))
    for rig in (heavy, light):
        for value in range(50):
            rig.send(value)
        loop.advance()
    assert (len(heavy.on_lanes), len(light.on_lanes)) == (4, 1)
    for _ in range(10):
        heavy.finish()
        light.finish()
    assert (len(heavy.on_lanes), len(light.on_lanes)) == (2, 2)
    light.scheduler.close()
    light.drain()
    assert len(heavy.on_lanes) == 4
