"""amdinfer's workers, its forms of the repository calls, and its question about hardware."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import pytest

from batchline.dialects.amdinfer.service import MAX_ENDPOINTS
from batchline_protos.schemas import message_class
from tests.servers import Server, on_both_grpc_transports, tensor

SAMPLE = tensor(np.ones((2, 4, 3), int).tolist(), "input0", "INT8")


@pytest.fixture
def xmodel(models):
    return models / "amd/1/net.xmodel"


def post(server, path, fields=None):
    return server.call(f"/v2/{path}", json.dumps(fields, default=str).encode())


def load(server, worker="xmodel", **parameters):
    return post(server, f"workers/{worker}/load", parameters)


def endpoints(server):
    return [row["name"] for row in post(server, "repository/index").json if row["name"].startswith("xmodel")]


def rpc(server, method, **fields):
    request, response = (message_class(f"inference.{method}{part}") for part in ("Request", "Response"))
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        return response.FromString(call(request(**fields).SerializeToString()))


def test_endpoints_are_shared_counted_and_removed(server, xmodel):
    with ThreadPoolExecutor() as pool:
        assert {reply.body for reply in pool.map(lambda _: load(server, "Xmodel", model=xmodel), "123")} == {
            b"xmodel"
        }
    assert load(server, model=xmodel, share=False).body == b"xmodel"
    assert load(server, model=xmodel, batch_size=2, timeout=3).body == b"xmodel-0"
    config = server.call("/v2/models/xmodel-0/config").json
    assert (config["max_batch_size"], config["dynamic_batching"]["max_queue_delay_microseconds"]) == (2, 3000)
    assert {"xmodel", "xmodel-0"} < set(server.call("/v2/models").json["models"])

    assert post(server, "workers/xmodel/unload").status == 200
    assert server.infer("xmodel", SAMPLE).data == [1] * 24
    assert post(server, "workers/xmodel/unload").status == 200
    assert post(server, "repository/models/xmodel-0/unload").status == 200
    assert endpoints(server) == []
    assert post(server, "workers/xmodel/unload").status == 404


@on_both_grpc_transports
def test_the_grpc_methods(server, xmodel):
    endpoint = rpc(server, "WorkerLoad", name="xmodel", parameters={"model": {"string_param": str(xmodel)}})
    assert endpoint.endpoint in rpc(server, "ModelList").models
    rpc(server, "WorkerUnload", name=endpoint.endpoint)
    rpc(server, "ModelUnload", name="amd", version="1")
    assert {endpoint.endpoint, "amd"}.isdisjoint(rpc(server, "ModelList").models)
    rpc(server, "ModelLoad", name="amd", version="1")
    assert rpc(server, "ModelReady", name="amd").ready


def test_a_missing_or_corrupt_file_harms_nothing_else(server, models):
    corrupt = models / "amd/corrupt.bin"
    corrupt.write_bytes(b"\xff" * 99)
    for path in (corrupt, corrupt, models / "missing.xmodel", models):
        reply = load(server, model=path)
        assert (reply.status, path.name in reply.json["error"]) == (400, True)
    assert endpoints(server) == []
    assert server.infer("amd", SAMPLE).status == 200


def test_a_path_outside_is_refused_alike_whether_or_not_it_exists(server, models, xmodel, tmp_path):
    outside, folder = tmp_path / "outside.xmodel", models / "amd"
    (folder / "link").symlink_to(outside)
    (folder / "loop").symlink_to("loop")
    paths = [outside, models / os.path.relpath(outside, models), folder / "link", folder / "loop/../link"]
    absent = [load(server, model=path) for path in paths]
    outside.write_bytes(xmodel.read_bytes())
    for path, before in zip(paths, absent, strict=True):
        reply = load(server, model=path)
        assert (reply.status, reply.body) == (403, before.body)


@pytest.mark.parametrize(
    ("parameters", "status", "mention"),
    [
        ({"worker": "tfzendnn"}, 501, "'tfzendnn'"),
        ({"next": "amd"}, 501, "'next'"),
        ({"model": None}, 400, "'model'"),
        ({"model": "a\0b"}, 400, "'model'"),
        ({"batch_size": 0}, 400, "'batch_size'"),
        ({"timeout": "soon"}, 400, "'timeout'"),
        ({"share": "no"}, 400, "'share'"),
        ({"operators": {}}, 400, "unknown parameter 'operators'"),
    ],
)
def test_a_load_that_is_refused(server, xmodel, parameters, status, mention):
    reply = load(server, **{"model": xmodel} | parameters)
    assert (reply.status, mention in reply.json["error"]) == (status, True)


def test_a_backend_is_listed_only_if_it_can_load(server, models):
    listed = server.call("/v2").json["extensions"]
    assert {"vitis", "migraphx", "tfzendnn", "ptzendnn", "aks"} & set(listed) == {"vitis"}
    reply = load(server, "migraphx", model=models / "echo/1/model.onnx")
    assert (reply.status, "migraphx" in reply.json["error"].partition(":")[2].lower()) == (400, True)


def test_versions_and_flat_parameters(server):
    def status(path, fields=None):
        return post(server, f"repository/models/amd_text/{path}", fields).status

    assert status("versions/1/unload") == 501
    assert status("unload") == 200
    assert status("versions/3/load") == 404
    assert status("load", {"next": "amd"}) == 501
    assert server.call("/v2/models/amd_text/ready").status == 404
    assert status("versions/2/load", {"batch_size": 4}) == 200
    assert server.call("/v2/models/amd_text/versions/2/ready").status == 200
    assert "ignoring the load parameters ['batch_size']" in server.log


def test_endpoints_are_bounded_and_hardware_is_counted(xmodel, tmp_path):
    core = {"DPU Arch": "DPUCZDX8G_ISA1_B4096", "fingerprint": "0x101000056010407"}
    (tmp_path / "xdputil").write_text(f"#!/bin/sh\necho '{json.dumps({'kernels': [core, core]})}'")
    (tmp_path / "xdputil").chmod(0o755)
    flags = ["--model-control-mode", "explicit", "--lanes", 1, "--threads", 1]
    with closing(Server(xmodel, *flags, PATH=f"{tmp_path}:{os.environ['PATH']}")) as server:
        asked = [("DPUCZDX8G", 2), ("DPUCZDX8G", -1), ("DPUCZDX8G", 3), ("DPUCADF8H", 1), ("DPU", 1), (1, 1)]
        statuses = [post(server, "hardware", {"name": name, "num": number}).status for name, number in asked]
        assert statuses == [200, 200, 404, 404, 404, 400]
        assert rpc(server, "HasHardware", name="DPUCZDX8G", num=1).found

        statuses = [load(server, model=xmodel, timeout=wait).status for wait in range(MAX_ENDPOINTS + 1)]
        assert statuses == [200] * MAX_ENDPOINTS + [503]
        rpc(server, "RepositoryModelUnload", model_name="xmodel-3")
        assert load(server, model=xmodel).body == b"xmodel-3"
