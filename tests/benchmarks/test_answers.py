import numpy as np
import pytest

from benchmarks.answers import Outcome, judge

EXPECTED = np.array([[1.0, -2.0, 100.0]], np.float32)


def test_rounding_error_is_accepted() -> None:
    assert judge(np.nextafter(EXPECTED, np.inf), EXPECTED) is Outcome.RIGHT


@pytest.mark.parametrize(
    "answer",
    [[[1.01, -2, 100]], [[100, -2, 1]], [[np.nan, -2, 100]], [1, -2, 100], [[1, -2, 100]] * 2],
    ids=["slightly off", "reordered", "not a number", "no batch axis", "an extra row"],
)
def test_wrong_answer_is_caught(answer: list[object]) -> None:
    assert judge(np.array(answer, np.float32), EXPECTED) is Outcome.WRONG
