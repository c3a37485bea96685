from benchmarks.answers import Outcome
from benchmarks.comparison import Workload, enter
from benchmarks.dialects import Transport
from benchmarks.models import BAG_OF_WORDS, CHECKED_REQUESTS
from benchmarks.peers.bare import BareEngine


def test_padded_batches_are_timed_and_answer_rightly() -> None:
    workload = Workload("A bag of words", BAG_OF_WORDS, Transport.JSON, 8, {})
    with enter(BareEngine(batch=4, window=8), workload) as contestant:
        assert contestant.check() == {Outcome.RIGHT: CHECKED_REQUESTS}
        measurement = contestant.measure(1)
    assert measurement.rate > 0
    assert 0 < measurement.p50_ms <= measurement.p99_ms
