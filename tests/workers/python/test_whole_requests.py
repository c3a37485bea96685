import pytest

from batchline_protos.errors import ModelError
from tests.workers.python.harness import BATCHED, CONFIG, value_of

HELD = {"max_delay_ms": 60_000}
"""Only a full batch runs."""
ROWS = "[len(each.inputs()[0].as_numpy()) for each in requests]"


def test_each_request_gets_a_response_of_its_own(load):
    toy = load(config=BATCHED, **HELD)
    futures = [
        toy.submit("reply(y=np.ones((len(requests), 7), 'f'))", rows=2),
        toy.submit("pb.InferenceResponse(error=pb.TritonError(f'one of {len(requests)}'))"),
        toy.submit(ROWS),
    ]
    assert futures[0].result()["y"].shape == (3, 7)
    assert str(futures[1].exception()) == "one of 3"
    assert value_of(futures[2]) == [2, 1, 1]

    futures = [toy.submit(ROWS, rows) for rows in (3, 2, 2)]
    assert list(map(value_of, futures)) == [[3], [2, 2], [2, 2]]


def test_a_request_is_never_split(load):
    assert load(config=BATCHED, max_batch_size=2).value(ROWS, rows=4) == [4]


@pytest.mark.parametrize(("ragged", "expected"), [(False, [[1, 1], [2, 2]] * 2), (True, [[1, 2]] * 4)])
def test_shapes_differ_within_a_call_only_if_declared(load, ragged, expected):
    code, x = BATCHED["input"]
    toy = load(config=BATCHED | {"input": [code, x | {"allow_ragged_batch": ragged}]}, **HELD)
    widths = "[pb.get_input_tensor_by_name(each, 'x').shape()[1] for each in requests]"
    futures = [toy.submit(widths, 2, [[0] * width] * 2) for width in (1, 2, 1, 2)]
    assert list(map(value_of, futures)) == expected


@pytest.mark.parametrize(
    ("fault", "message"), [("1 / 0", "ZeroDivisionError"), ("os._exit(3)", "exited with status 3")]
)
def test_a_fault_fails_only_its_own_request(load, fault, message):
    toy = load(config=BATCHED, **HELD)
    first, guilty, *others = [toy.submit(code) for code in ("1", fault, "2", "3")]
    with pytest.raises(ModelError, match=message):
        guilty.result()
    assert list(map(value_of, [first, *others])) == [1, 2, 3]


def test_without_dynamic_batching_requests_run_alone(load):
    toy = load(config=CONFIG)
    futures = [toy.submit(ROWS) for _ in range(8)]
    assert list(map(value_of, futures)) == [[1]] * 8
    assert (
        toy.submit("reply(y=np.ones(2, 'f'))", profile=True).result().profile.layers[0].name == "whole call"
    )
