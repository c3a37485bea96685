from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from benchmarks import BenchmarkError
from benchmarks.contestants import MOST_RESTARTS, Contestant, Seat
from benchmarks.load import Measurement


def seat_that_crashes(turns: set[int], *, may_crash: bool = True) -> closing[Seat]:
    """Each turn's rate is its number. As a real server does, it shows its death when drained and stopped."""
    turn = 0

    def run(seconds: int) -> Measurement:
        nonlocal turn
        turn += 1
        return Measurement(turn, 1, 1, 0)

    def drain() -> None:
        if turn in turns:
            raise BenchmarkError("connection refused")

    @contextmanager
    def launch() -> Iterator[Contestant]:
        contestant = Contestant(None, SimpleNamespace(run=run, drain=drain))
        contestant.check = dict
        yield contestant
        if turn in turns:
            raise BenchmarkError("died with status -11\nits log")

    return closing(Seat(launch, may_crash=may_crash))


def play_three_rounds(seat: Seat) -> None:
    for _ in range(3):
        seat.play(lambda contestant: contestant.take_turn(1))


def test_crashed_peer_repeats_its_turn_and_keeps_the_earlier_ones() -> None:
    with seat_that_crashes({2}) as seat:
        play_three_rounds(seat)
    assert [measurement.rate for measurement in seat.rounds] == [1, 3, 4]
    assert seat.crashes == ["died with status -11"]
    assert not seat.is_out


def test_peer_that_keeps_crashing_is_out() -> None:
    with seat_that_crashes(set(range(2, 100))) as seat:
        play_three_rounds(seat)
    assert seat.is_out
    assert len(seat.crashes) == MOST_RESTARTS + 1


def test_batchline_gets_no_second_chance() -> None:
    with pytest.raises(BenchmarkError), seat_that_crashes({2}, may_crash=False) as seat:
        play_three_rounds(seat)
    assert len(seat.rounds) == 1
