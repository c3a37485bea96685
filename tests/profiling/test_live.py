"""Requests that ask for a profile."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import batchline
from batchline.models.profiles import ProfileStore
from batchline_batching.cost import CostCurve
from batchline_protos.errors import NotFoundError, TooLargeError
from batchline_protos.profile import Layer, Profile
from batchline_workers.onnx.profiling import cpu
from tests import graphs
from tests.servers import Server, tensor

ROW = np.array([[1, 2]], np.float32)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    paths = [graphs.save(tmp_path_factory.mktemp("models"), text) for text in (graphs.ECHO, graphs.PAIR)]
    with closing(
        Server(*paths, "--live-profiling", "--max-batch-size", 2, "--max-delay-ms", 60_000)
    ) as server:
        yield server


def test_the_reply_is_whole_and_names_its_profile(live):
    reply = live.infer("echo", tensor([[1], [2], [3]]), parameters={"profile": True})
    assert reply.data == [1, 2, 3]
    route = f"profiles/{reply.json['parameters']['profile_id']}"
    profile = live.call(f"/v2/models/echo/{route}").json
    assert [layer["bytes_written"] for layer in profile["layers"] if layer["op"] == "Add"] == [12]
    trace = live.call(f"/v2/models/echo/versions/1/{route}?format=trace").json
    assert [event["args"] for event in trace["traceEvents"] if event["ph"] == "X"] == profile["layers"]
    assert live.call(f"/v2/models/echo/{route}?format=svg").status == 400
    assert live.call(f"/v2/models/pair/{route}").status == 404


def test_grpc_is_not_held_for_company(live):
    reply = live.triton_infer("grpc", "echo", {"x": ROW}, parameters={"profile": True})
    assert reply.as_numpy("y2").tolist() == [[2, 4]]
    profile_id = reply.get_response().parameters["profile_id"].string_param
    assert live.call(f"/v2/models/echo/profiles/{profile_id}").json["inputs"]["x"]["shape"] == [1, 2]


def test_false_shares_a_batch_with_an_ordinary_request(live):
    def send(parameters):
        return live.infer("pair", tensor([[3, 4]], "a"), tensor([[1, 1]], "b"), parameters=parameters)

    with ThreadPoolExecutor(2) as callers:
        replies = list(callers.map(send, [{"profile": False}, {}]))
    assert [reply.json["parameters"] for reply in replies] == [{"device": "cpu"}] * 2
    assert live.batch_sizes("pair") == {2: 1}


@pytest.mark.parametrize("value", [1, 0, "true"])
def test_only_a_boolean_will_do(live, value):
    reply = live.infer("echo", tensor([[1]]), parameters={"profile": value})
    assert (reply.status, "expected true or false" in reply.json["error"]) == (400, True)


def test_it_is_forbidden_without_the_flag(tmp_path):
    with closing(Server(graphs.save(tmp_path, graphs.ECHO))) as server:
        asked = server.infer("echo", tensor([[1]]), parameters={"profile": True})
        for reply in (asked, server.call("/v2/models/echo/profiles/0")):
            assert (reply.status, "--live-profiling" in reply.json["error"]) == (403, True)
        with pytest.raises(InferenceServerException, match=r"PERMISSION_DENIED.*--live-profiling"):
            server.triton_infer("grpc", "echo", {"x": ROW}, parameters={"profile": True})
        assert server.metric("batchline_requests_total", outcome="forbidden") == 2
        assert server.infer("echo", tensor([[1]]), parameters={"profile": False}).data == [1]


def test_twins_take_turns_on_lanes_and_teach_no_costs(tmp_path, monkeypatch):
    spans, costs, profile_file = [], [], cpu.profile_file

    def watched(*arguments):
        started, profile = time.perf_counter(), profile_file(*arguments)
        spans.append((started, time.perf_counter(), threading.current_thread().name))
        return profile

    monkeypatch.setattr(cpu, "profile_file", watched)
    with batchline.load(graphs.save(tmp_path, graphs.ECHO), lanes=3, threads=1) as model:
        for _ in range(20):  # After these, this shape is known to be cheap enough for the loop.
            model.infer({"x": ROW})
        monkeypatch.setattr(CostCurve, "record", lambda *sample: costs.append(sample))
        futures = [model.submit({"x": ROW}, profile=True) for _ in range(6)]
        assert [future.result().profile.inputs["x"].shape for future in futures] == [(1, 2)] * 6
    assert [thread.partition("-")[0] for *_, thread in spans] == ["lane"] * 6
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert not costs


@pytest.mark.parametrize("bound", [{"max_count": 2}, {"max_bytes": 3000}])
def test_the_store_drops_the_oldest(bound):
    store, profile = ProfileStore(**bound), Profile((Layer("n" * 1000, "Add", "cpu", 1),))
    oldest, *newer = (store.keep("m", profile)["profile_id"] for _ in range(3))
    assert all(b"n" * 1000 in store.find("m", each) for each in newer)
    with pytest.raises(NotFoundError):
        store.find("m", oldest)


def test_the_store_refuses_what_would_not_fit_alone():
    with pytest.raises(TooLargeError, match="over 10 bytes"):
        ProfileStore(max_bytes=10).keep("m", Profile(()))
