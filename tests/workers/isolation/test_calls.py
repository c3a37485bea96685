"""What passes between the server and a child that stays alive."""

import logging
import tracemalloc
from types import MappingProxyType

import numpy as np
import pytest

from batchline_protos.datatypes import DTYPES
from batchline_protos.errors import ModelError
from batchline_protos.messages import Batch, Request
from tests.servers import wait_until
from tests.workers.isolation.misbehaving import Doubler, Echo, PickyError


def logged(caplog):
    records = [record for record in caplog.records if record.name == "batchline.isolation"]
    return [(record.levelname, record.getMessage().partition(": ")[2]) for record in records]


def test_facts_are_the_inner_workers_but_cost_no_longer_follows_shape(isolate):
    facts = isolate(load=False).load()
    assert facts.signature.inputs == Doubler.inputs
    assert facts.verdict.independent
    assert not facts.cost_follows_shape


def test_every_kind_of_tensor_arrives_intact_and_stays_so(isolate):
    grid = np.arange(6).reshape(2, 3)
    tensors = {name: grid.astype(dtype) for name, dtype in DTYPES.items() if name != "BYTES"} | {
        "bytes": np.array([[b"a\0", b""]], object),
        "scalar": np.array(1.5),
        "empty": np.empty((0, 3), np.int8),
        "transposed": grid.T,
        "strided": np.arange(9)[::2],
        "read-only": np.frombuffer(b"abc", np.uint8),
        "unserved": grid.astype(np.complex64),
    }
    worker = isolate(Echo)
    for sent in (tensors, {"large": np.arange(1e6)} | tensors):
        echoed = worker.run(Batch(sent, [])).outputs
        worker.run(Batch({name: np.zeros_like(tensor) for name, tensor in sent.items()}, []))
        assert list(echoed) == list(sent)
        for name, tensor in sent.items():
            np.testing.assert_array_equal(echoed[name], tensor, strict=True)
            assert echoed[name].flags.aligned


@pytest.mark.parametrize("datatype", ["FP32", "BF16"])
def test_a_round_trip_allocates_only_the_answer(isolate, datatype):
    worker = isolate(Echo)
    x = np.ones((4, 500_000), DTYPES[datatype])
    tracemalloc.start()
    try:
        worker.run(Batch({"x": x}, []))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


def test_requests_keep_their_fields_and_their_own_unpadded_rows(isolate):
    x = np.array([[1, 2], [3, 3], [4, 4], [4, 4]])
    nested = MappingProxyType({"x": MappingProxyType({"b": True})})
    requests = [Request({"x": x[:1]}), Request({"x": x[1:3, :1]}, ("y",), "label", {"a": 1}, nested)]
    result = isolate(Echo).run(Batch({"x": x}, ("y",), requests, [1, 2], threads=3))
    assert result.parameters[0] == {
        "batch": "(('y',), [1, 2], 3)",
        0: ({"x": [[1, 2]]}, (), "", {}, {}),
        1: ({"x": [[3], [4]]}, ("y",), "label", {"a": 1}, {"x": {"b": True}}),
    }
    assert repr(result.errors) == "{1: PickyError('wanted 1, got 2')}"


def test_calls_overlap_up_to_the_lanes_and_the_rest_wait(isolate, lanes):
    worker = isolate(lanes=3, run_timeout_seconds=float("inf"))
    calls = [lanes.submit(worker.errors, "wait") for _ in range(4)]
    worker.await_runs(3)
    assert len(worker.notes("runs")) == 3
    worker.order("go")
    assert [call.result() for call in calls] == [{}] * 4


def test_declared_errors_pass_and_others_are_logged_once_alone(isolate, caplog):
    worker = isolate()
    with pytest.raises(PickyError, match=r"^wanted less, got more$"):
        worker.errors("refuse")
    with pytest.raises(ModelError):
        worker.errors("good", "raise")
    assert not caplog.records
    for order, kind in [("raise", "KeyError"), ("quit", "SystemExit")]:
        with pytest.raises(ModelError, match=f"^the model raised {kind}; see the server's log$"):
            worker.errors(order)
        assert f"in do_{order}" in caplog.text
    assert len(worker.notes("children")) == 1


def test_output_is_logged_quietly_during_load_and_records_keep_their_level(isolate, caplog, capfd):
    caplog.set_level(logging.DEBUG, "batchline.isolation")
    worker = isolate(load=False)
    worker.order("on-load", "print")
    worker.load()
    worker.errors("print")
    wait_until(lambda: len(logged(caplog)) == 6)
    assert logged(caplog) == [
        *[("DEBUG", "to stdout"), ("DEBUG", "to stderr"), ("ERROR", "a record")],
        *[("WARNING", "to stdout"), ("WARNING", "to stderr"), ("ERROR", "a record")],
    ]
    assert capfd.readouterr() == ("", "")


def test_a_flood_of_output_is_cut_short(isolate, caplog):
    worker = isolate()
    worker.errors("flood")
    worker.close()
    assert "some lines are left out" in caplog.text
    assert len(caplog.records) < 1000
    assert max(map(len, caplog.messages)) < 2100
