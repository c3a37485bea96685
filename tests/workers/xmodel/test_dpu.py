"""The DPU path, against stand-ins for AMD's modules. None of this has run on hardware."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from tests.servers import Server, batchline, tensor, wait_until
from tests.workers.xmodel.networks import copying, filled, folder_with, two_of_everything

WITH_VART = {"PYTHONPATH": str(Path(__file__).with_name("stand_in"))}
POISON = -13


@pytest.fixture
def serve(tmp_path):
    def start(path, *flags, **variables):
        journal = {"STAND_IN_JOURNAL": str(tmp_path / "journal")}
        return stack.enter_context(
            closing(Server(path, "--name", "m", *flags, **WITH_VART, **journal, **variables))
        )

    with ExitStack() as stack:
        yield start


def send(server, *values):
    return server.infer("m", tensor(filled(*values, dtype=int).tolist(), datatype="INT8"))


def first_of_each_row(reply):
    return reply.data[:: filled(0).size]


def test_dpu_and_cpu_stages_take_turns(serve, tmp_path):
    server = serve(
        folder_with(tmp_path, two_of_everything(), "def gain(x, factor): return x * factor", Gain="gain")
    )
    reply = server.triton_infer("http", "m", {"a": filled(1, -2, 0, 1), "b": filled(5, 6, 7, 8)})
    assert reply.as_numpy("first").tolist() == filled(-5, -6, -7, -8).tolist()
    assert reply.as_numpy("second").tolist() == filled(-3, 6, 0, -3).tolist()
    assert reply.get_response()["parameters"]["device"] == "dpu"
    assert server.batch_sizes("m") == {3: 1, 1: 1}
    assert "loaded 'm' on dpu" in server.log


@pytest.mark.parametrize(("flags", "lanes"), [((), 3), (("--lanes", 5), 5)])
def test_each_lane_has_one_runner_with_buffers_of_its_own(serve, tmp_path, flags, lanes):
    server = serve(copying().save(tmp_path / "m.xmodel"), *flags)
    with ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(lambda value: send(server, value), range(100)))
    assert [first_of_each_row(reply) for reply in replies] == [[value] for value in range(100)]
    events = (tmp_path / "journal").read_text().splitlines()
    assert events.count("runner") == len(set(events) - {"runner"}) == lanes


def test_an_abort_costs_one_request(serve, tmp_path):
    server = serve(copying().save(tmp_path / "m.xmodel"), "--max-delay-ms", 60_000)
    with ThreadPoolExecutor(9) as callers:
        replies = list(callers.map(lambda value: send(server, value), [POISON, *range(8)]))
    assert replies[0].status == 500
    assert [first_of_each_row(reply) for reply in replies[1:]] == [[value] for value in range(8)]
    assert "dpu timeout" in server.log


def test_a_restart_loads_the_file_as_it_was_checked(serve, tmp_path):
    path = copying().save(tmp_path / "m.xmodel")
    server = serve(path)
    path.write_bytes(b"something else")
    assert send(server, POISON).status == 500
    assert first_of_each_row(send(server, 5)) == [5]


@pytest.mark.parametrize("batched", [True, False])
def test_killing_the_child_under_load_loses_no_request(serve, tmp_path, batched):
    model = copying()
    if not batched:
        model.op("reshape", model.nodes[-1], (8, 3), name="boxes")
    server = serve(model.save(tmp_path / "m.xmodel"))
    assert "on dpu" in server.log
    assert ("requests are batched" in server.log) == batched
    answered, done = [], threading.Event()

    def call(number):
        for value in itertools.cycle(range(number * 10, number * 10 + 10)):
            reply = server.infer("m", tensor(filled(value / 64).tolist()))
            answered.append(reply.status == 200 and first_of_each_row(reply) == [value / 64])
            if done.is_set():
                return

    def more_answers():
        count = len(answered)
        wait_until(lambda: len(answered) > count + 100)

    with ThreadPoolExecutor(12) as callers:
        calls = callers.map(call, range(12))
        try:
            for _ in range(3):
                more_answers()
                (child,) = psutil.Process(server.process.pid).children()
                child.kill()
            more_answers()
        finally:
            done.set()
        list(calls)
    assert all(answered)


OTHER_DPU = {"dpu_name": "DPUCZDX8G_ISA1_B512", "dpu_fingerprint": 0x101000016010200}
REFUSALS = [
    (OTHER_DPU, "", ["B512", "0x101000016010200", "0x101000056010407"]),
    ({}, "no dpu", ["cannot open /dev/dpu"]),
    ({}, "first row only", ["differs from the exact result", "row 2 of 3"]),
    ({"runner": {"run": "./mine.so"}}, "", ["'./mine.so'", "libvart-dpu-runner.so"]),
]


@pytest.mark.parametrize(("attributes", "fault", "mentions"), REFUSALS)
def test_a_dpu_that_cannot_be_used_is_refused_if_named_and_passed_over_if_not(
    serve, tmp_path, attributes, fault, mentions
):
    path = copying(**attributes).save(tmp_path / "m.xmodel")
    named = batchline("serve", "--check", path, "--device", "DPU", STAND_IN_FAULT=fault, **WITH_VART)
    assert (named.returncode, named.stderr.count("\n")) == (2, 1), named.stderr
    server = serve(path, STAND_IN_FAULT=fault)
    assert send(server, 1).json["parameters"]["device"] == "cpu"
    assert not psutil.Process(server.process.pid).children()
    for text in mentions:
        assert text in named.stderr
        assert text in server.log


def test_the_cpu_can_be_asked_for(serve, tmp_path):
    server = serve(copying().save(tmp_path / "m.xmodel"), "--device", "cpu")
    assert send(server, 1).json["parameters"]["device"] == "cpu"
    assert not (tmp_path / "journal").exists()


def test_a_named_dpu_needs_vart(tmp_path):
    result = batchline("serve", "--check", copying().save(tmp_path / "m.xmodel"), "--device", "dpu")
    assert result.returncode == 2
    assert "vart and xir are not installed" in result.stderr
