import pytest

from benchmarks import BenchmarkError
from benchmarks.load import Measurement, read_h2load, require_generators
from benchmarks.report import Ratio

H2LOAD_SUMMARY = """\
requests: 10 total, 12 started, 10 done, 10 succeeded, 0 failed, 0 errored, 0 timeout
status codes: 10 2xx, 0 3xx, 0 4xx, 0 5xx
traffic: 1.17KB (1200) total, 200B (200) headers (space savings 90.00%), {0}B ({0}) data
"""
H2LOAD_LOG = "1700000000000000\t200\t3000\n" * 10


@pytest.mark.parametrize(("received_bytes", "rate", "errors"), [(500, 5, 0), (550, 5, 0), (300, 3, 4)])
def test_grpc_replies_without_a_body_are_errors(received_bytes: int, rate: float, errors: int) -> None:
    measurement = read_h2load(H2LOAD_SUMMARY.format(received_bytes), H2LOAD_LOG, reply_bytes=50, seconds=2)
    assert measurement == Measurement(rate, p50_ms=3, p99_ms=3, errors=errors)


def test_ratios_are_taken_within_rounds() -> None:
    assert Ratio.of_rounds([10, 40, 30], [5, 10, 30]) == Ratio(median=2, lowest=1, highest=4)


def test_missing_generator_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BenchmarkError, match="wrk is missing"):
        require_generators()
