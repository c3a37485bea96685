import numpy as np

from batchline_protos.errors import ExpiredError
from batchline_protos.messages import Reply, Request
from tests.batching.harness import Rig


def test_the_queue_timeout_covers_only_the_wait():
    rig = Rig(queue_timeout_ms=100, max_batch_size=1)
    _, started = rig.send([[1], [2]])
    _, early = rig.send([3])
    rig.loop.advance(0.06)
    _, late = rig.send([4])
    rig.loop.advance(0.05)
    assert isinstance(early[0], ExpiredError)
    assert not late
    rig.loop.advance(0.06)
    assert "Request timeout expired: it waited 100 ms" in str(late[0])
    rig.drain()
    assert isinstance(started[0], Reply)
    assert [batch.inputs["x"].item() for batch in rig.batches] == [1, 2]


def test_no_priority_or_one_beyond_the_levels_is_the_default():
    rig = Rig(default_priority=1, priority_levels=3)
    given = [{}, {"priority": 0}, {"priority": 4}, {"priority": 3}, {"priority": "normal"}]
    assert [rig.send([1], **parameters)[0].priority for parameters in given] == [1, 1, 1, 3, 2]
    rig.drain()
    assert [len(batch.requests) for batch in rig.batches] == [3, 1, 1]


def test_the_queue_timeout_spares_a_pipelines_step():
    rig, outcomes = Rig(queue_timeout_ms=100, max_batch_size=1), []
    rig.send([1])
    rig.scheduler.submit(Request({"x": np.array([[2]])}), outcomes.append, rig.clock(), promised=True)
    rig.loop.advance(1)
    rig.drain()
    assert outcomes[0]["y"].tolist() == [[2]]
