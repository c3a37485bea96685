"""Given models whose costs are known, the planner learns to come near the best hand-set options."""

import numpy as np
import pytest

from batchline_batching.arbiter import Arbiter
from batchline_batching.cost import CostCurve
from tests.batching.harness import PADDED, TimedRig


def noisy(cost):
    rng = np.random.default_rng(0)
    return lambda *shape: cost(*shape) * rng.uniform(0.9, 1.1) * rng.choice([1, 3], p=[0.98, 0.02])


def test_the_curve_recovers_a_cost_from_noisy_runs():
    def true(rows, size):
        return 2e-3 + rows * size * (1e-4 + 1e-7 * size)

    curve, rng, measured = CostCurve(), np.random.default_rng(1), noisy(true)
    for _ in range(600):
        rows, size = int(rng.integers(1, 17)), int(2 ** rng.uniform(2, 9))
        curve.record(rows, size, measured(rows, size))
    for rows, size in [(1, 4), (1, 512), (32, 64)]:
        assert curve.seconds(rows, size) == pytest.approx(true(rows, size), rel=0.15)


COSTS = {
    "all overhead": lambda rows, *_: 0.005,
    "mostly overhead": lambda rows, *_: 0.002 + 0.0002 * rows,
    "no overhead": lambda rows, *_: 0.02 * rows,
    "worse in batches": lambda rows, *_: 0.02 * rows**1.2,
}


@pytest.mark.parametrize("model", COSTS)
def test_the_learned_batch_size_is_within_a_tenth_of_the_best(model):
    def rate(**options):
        return TimedRig(noisy(COSTS[model]), **options).closed_loop(64, 8000)

    assert rate() > 0.9 * max(rate(max_batch_size=size) for size in (1, 8, 64))


def test_a_model_that_gains_nothing_from_batches_runs_one_row_at_a_time():
    rig = TimedRig(noisy(COSTS["no overhead"]))
    rig.closed_loop(64, 2000)
    assert np.mean([len(batch.requests) for batch in rig.batches[-1000:]]) < 1.1


@pytest.mark.parametrize(("overhead", "pads"), [(0.01, True), (0, False)])
def test_padding_is_used_only_where_it_pays(overhead, pads):
    def run(verdict):
        rng = np.random.default_rng(0)
        rig = TimedRig(noisy(lambda rows, length, _: overhead + 2e-4 * rows * length), verdict=verdict)
        return rig.closed_loop(64, 3000, lambda: [1] * rng.integers(4, 40))

    gain = run(PADDED) / run(None)
    assert gain > 1.05 if pads else gain == pytest.approx(1, abs=0.03)


def test_the_oldest_goes_with_its_nearest_in_length():
    rig = TimedRig(lambda rows, length, _: 0.003 + 2e-4 * rows * length, verdict=PADDED)
    rng = np.random.default_rng(0)
    rig.closed_loop(16, 200, lambda: [1] * rng.integers(4, 100))
    rig.batches.clear()
    for length in (50, 5, 99, 51, 6, 49):
        rig.send([1] * length)
    rig.drain()
    lengths = [[request.inputs["x"].size for request in batch.requests] for batch in rig.batches]
    assert lengths == [[50, 51, 49], [5, 6], [99]]


@pytest.mark.parametrize(("speedup", "alone"), [(3, 4), (0.7, 1)])
def test_spare_cores_go_to_a_lone_batch_if_that_helps(speedup, alone):
    def usual_threads(callers):
        rig.closed_loop(callers, 600)
        return np.median([batch.threads for batch in rig.batches[-300:]])

    cost = noisy(lambda rows, _, threads: 0.02 * rows / (speedup if threads > 1 else 1))
    rig = TimedRig(cost, arbiter=Arbiter(4), facts={"thread_counts": (1, 4)})
    assert [usual_threads(1), usual_threads(64), usual_threads(1)] == [alone, 1, alone]


@pytest.mark.parametrize("predictable", [True, False])
def test_only_batches_measured_to_be_tiny_run_on_the_loop(predictable):
    def runs_on_the_loop(values):
        rig.send(values)
        rig.loop.advance()
        on_loop = not rig.on_lanes
        rig.drain()
        return on_loop

    rig = TimedRig(lambda rows, length, _: 2e-5 * rows * length**3, facts={"cost_follows_shape": predictable})
    assert [runs_on_the_loop(1) for _ in range(2)] == [False, predictable]
    assert not runs_on_the_loop([[1]] * 30)
    assert [runs_on_the_loop([1] * 5) for _ in range(2)] == [False, False]


def test_a_model_that_overruns_on_the_loop_keeps_to_its_lanes_for_long():
    def runs_on_the_loop(seconds):
        rig.cost = lambda *_: seconds
        rig.send(1)
        rig.loop.advance()
        on_loop = not rig.on_lanes
        rig.drain()
        return on_loop

    rig = TimedRig(None, facts={"cost_follows_shape": True})
    assert [runs_on_the_loop(seconds) for seconds in (1e-5, 1e-5, 4e-3)] == [False, True, True]
    assert not any(runs_on_the_loop(seconds) for seconds in (1e-5, 4e-3) * 1900)
    assert any(runs_on_the_loop(1e-5) for _ in range(300))


def test_padded_batches_never_run_on_the_loop():
    rig = TimedRig(lambda *_: 1e-5, verdict=PADDED, facts={"cost_follows_shape": True})
    rig.closed_loop(8, 100, lambda: [1, 1])
    rig.send([1])
    rig.send([1, 1])
    rig.loop.advance()
    assert rig.on_lanes
