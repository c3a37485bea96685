"""A device that fails, at load or later, with and without the CPU standing by."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

from tests import graphs
from tests.servers import Server, tensor, wait_until
from tests.workers.accelerated.networks import assert_near, dense
from tests.workers.accelerated.test_ladder import CENTRED

POISON, STICKY = -13.0, -14.0
ON_QNN = ("--device", "qnn")
WITH_FALLBACK = (*ON_QNN, "--fallback", "cpu")


@pytest.fixture
def path(tmp_path):
    return graphs.save(tmp_path, dense())


def device_of(server, value=1.0, model="dense", rows=1):
    """Checks the answer, too."""
    x = np.arange(value, value + 4 * rows, dtype=np.float32).reshape(rows, 4)
    reply = server.infer(model, tensor(x.tolist()))
    assert_near(np.reshape(reply.data, (rows, 4)), dense(), {"x": x})
    return reply.json["parameters"]["device"]


def placement(server):
    return server.call("/v2/models/dense/placement").json


def test_the_placement_is_in_the_log_the_route_and_the_metrics(serve, path):
    server = serve(path, *ON_QNN)
    found = placement(server)
    expected = {"device": "qnn", "requested": "qnn", "emulated": True, "offload": 1, "cpu_nodes": []}
    assert expected.items() <= found.items()
    assert 0 < found["error"] < 2e-2
    assert "on qnn (emulated, 100.0% of the arithmetic" in server.log
    assert server.metric("batchline_offload_ratio", device="qnn", emulated="true") == 1


@pytest.mark.parametrize("fault", ["gone", "crash"])
def test_a_device_that_fails_under_load_loses_no_request_and_is_used_again(serve, path, faults, fault):
    server = serve(path, *WITH_FALLBACK)
    devices, done = [], threading.Event()

    def call(number):
        for value in itertools.count(number):
            devices.append(device_of(server, value % 50))
            if done.is_set():
                return

    def serves_on(device):
        wait_until(lambda: devices[-30:] == [device] * 30 or any(each.done() for each in calls), 60)

    with ThreadPoolExecutor(8) as callers:
        calls = [callers.submit(call, number) for number in range(8)]
        try:
            serves_on("qnn")
            (faults / fault).touch()
            serves_on("cpu")
            meanwhile = placement(server), server.metric("batchline_fallback_active", device="qnn")
            (faults / fault).unlink()
            serves_on("qnn")
        finally:
            done.set()
    assert [each.exception() for each in calls] == [None] * 8
    found, metric = meanwhile
    assert (found["device"], found["offload"], found["fallback"]["active"], metric) == ("cpu", 0, True, 1)
    assert (placement(server)["device"], server.metric("batchline_fallback_active")) == ("qnn", 0)
    assert server.metric("batchline_fallbacks_total", model="dense") == 1
    assert "falls back to the CPU" in server.log
    assert "error" in server.log.partition("runs on qnn")[2]


def test_no_input_and_no_passing_fault_causes_a_fallback(serve, path, faults):
    server = serve(path, *WITH_FALLBACK)
    statuses = [
        server.infer("dense", tensor([[value] * 4])).status for value in (POISON, STICKY, "NaN", 1e38)
    ]
    assert statuses == [500, 500, 200, 200]
    (faults / "hiccup").touch()
    assert device_of(server) == "qnn"
    assert server.metric("batchline_fallbacks_total") == 0


def test_without_a_fallback_a_failed_device_never_becomes_the_cpu(serve, path, faults):
    server = serve(path, *ON_QNN)
    (faults / "gone").touch()
    assert server.infer("dense", tensor([[1.0] * 4])).status == 503
    (faults / "gone").unlink()
    assert device_of(server) == "qnn"


def test_no_two_sessions_share_a_process(serve, path, tmp_path, faults):
    (faults / "jealous").touch()
    server = serve(path, graphs.save(tmp_path, dense(), "other"), *ON_QNN)
    wait_until(lambda: device_of(server, rows=4) and "ready for [4, 4]" in server.log)
    assert [device_of(server, model=name) for name in ("dense", "other", "dense")] == ["qnn"] * 3


def test_a_compile_that_hangs_is_ended_and_tried_again(serve, path, faults):
    (faults / "hang").touch()
    server = serve(path, *WITH_FALLBACK, "--load-timeout-seconds", 5)
    assert "--load-timeout-seconds (5)" in placement(server)["fallback"]["reason"]
    assert device_of(server) == "cpu"
    (faults / "hang").unlink()
    wait_until(lambda: device_of(server) == "qnn", 60)
    assert len(psutil.Process(server.process.pid).children()) == 1


def test_a_device_that_gets_one_output_wrong_is_refused(serve, command, path, faults):
    (faults / "noise").touch()
    refusal = command("serve", "--check", path, *ON_QNN)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)
    assert "output 'z' differs from the CPU's" in refusal.stderr
    server = serve(path, *WITH_FALLBACK)
    assert device_of(server) == "cpu"
    assert {"active": True, "retrying": False}.items() <= placement(server)["fallback"].items()


@pytest.mark.parametrize("fault", ["mixing", "one scale"])
def test_a_rung_that_mixes_rows_is_never_used(serve, path, faults, fault):
    (faults / fault).touch()
    server = serve(path, *ON_QNN)
    wait_until(lambda: device_of(server, rows=4) and "can't be compiled for [4, 4]" in server.log)
    assert device_of(server, rows=4) == "qnn"
    assert [rung["state"] for rung in placement(server)["shapes"]] == ["ready", "refused"]


def test_a_device_that_takes_too_little_is_refused(command, tmp_path):
    path = graphs.save(tmp_path, "odd (float[rows, 3, 3] x) => (float[rows] y) { y = Det(x) }")
    refusal = command("serve", "--check", path, *ON_QNN)
    assert refusal.returncode == 2
    assert "takes 0.0% of the arithmetic" in refusal.stderr


def test_stopping_leaves_no_process_and_no_file(serve, path, tmp_path, variables):
    (scratch := tmp_path / "scratch").mkdir()
    variables["TMPDIR"] = str(scratch)
    server = serve(path, *WITH_FALLBACK)
    children = psutil.Process(server.process.pid).children()
    server.process.terminate()
    assert server.process.wait(30) == 0
    assert children
    assert not any(child.is_running() for child in children)
    assert not list(scratch.glob("batchline-*"))


def test_what_was_cached_under_looser_limits_must_pass_the_whole_proof(command, tmp_path, faults):
    (faults / "one scale").touch()
    path = graphs.save(tmp_path, dense(rows=3))
    assert command("explain", path, *ON_QNN).returncode == 0
    assert list((tmp_path / "cache").iterdir())
    assert "beside a row of extreme values" in command("serve", "--check", path, *ON_QNN).stderr


@pytest.mark.parametrize("flags", [ON_QNN, WITH_FALLBACK])
def test_the_other_rungs_stand_in_for_one_that_cannot_restart(serve, path, faults, flags):
    server = serve(path, *flags)
    wait_until(lambda: device_of(server, rows=4) and "ready for [4, 4]" in server.log)
    (faults / "crash at 4x4").touch()
    assert device_of(server, rows=4) == "qnn"
    assert [rung["state"] for rung in placement(server)["shapes"]] == ["ready", "refused"]


def test_stopping_during_a_compile_leaves_no_file(path, tmp_path, faults, variables):
    (scratch := tmp_path / "scratch").mkdir()
    (faults / "hang").touch()
    with closing(Server(path, *ON_QNN, until="listening", TMPDIR=str(scratch), **variables)) as server:
        wait_until(lambda: list(scratch.glob("batchline-*/session")))
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert not list(scratch.glob("batchline-*"))


def test_requests_that_wait_for_compiles_hold_up_no_others(serve, faults, tmp_path):
    def centred(width):
        return server.infer("centred", tensor([list(range(width))])).data

    def compiling():
        rungs = server.call("/v2/models/centred/placement").json["shapes"]
        return sum(rung["state"] == "compiling" for rung in rungs)

    server = serve(graphs.save(tmp_path, CENTRED), "--device", "qnn")
    (faults / "hang").touch()
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(centred, width) for width in (3, 5, 7)]
        try:
            wait_until(lambda: compiling() == 3)
            assert centred(8) == pytest.approx(np.arange(8) - 3.5, abs=0.01)
            assert not any(call.done() for call in waiting)
        finally:
            server.process.kill()
