"""Health, metadata, configuration, statistics and streams, as real clients read them."""

import queue

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests import graphs
from tests.servers import on_both_grpc_transports, tensor, triton_inputs

X = np.array([[1, 2]], np.float32)


def test_health_has_json_bodies(server):
    assert server.call("/v2/health/live").json == {"live": True}
    assert server.call("/v2/health/ready").json == {"ready": True}
    assert server.call("/v2/models/echo/versions/1/ready").json == {"name": "echo", "ready": True}


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_tritonclient_reads_the_server(server, transport):
    as_json = {"as_json": True} if transport == "grpc" else {}
    with server.client(transport) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("pair", "1")
        assert not client.is_model_ready("nope")
        assert "binary_tensor_data" in client.get_server_metadata(**as_json)["extensions"]
        metadata = client.get_model_metadata("pair", **as_json)
        config = client.get_model_config("pair", **as_json)
        everything = client.get_inference_statistics(**as_json)
        with pytest.raises(InferenceServerException, match="Request for unknown model"):
            client.get_model_metadata("nope")
    config = config.get("config", config)
    assert [(each["name"], each["datatype"]) for each in metadata["inputs"]] == [("a", "FP32"), ("b", "FP32")]
    assert list(map(int, metadata["outputs"][0]["shape"])) == [-1, 2]
    assert config["max_batch_size"] > 1
    assert (config["input"][0]["data_type"], list(map(int, config["input"][0]["dims"]))) == ("TYPE_FP32", [2])
    assert {"pair", "echo"} < {each["name"] for each in everything["model_stats"]}


def test_a_model_that_is_not_batched_keeps_its_whole_shape_in_the_config(server):
    config = server.call("/v2/models/sum0/config").json
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, 2])
    assert "dynamic_batching" not in config


def test_statistics_count_requests_rows_and_batches(serve):
    server = serve(graphs.ECHO)
    server.infer("echo", tensor([[1], [2], [3]]))
    server.infer("echo", tensor([[1]]))
    server.infer("echo", tensor([1]))
    stats = server.statistics("echo")
    durations = stats["inference_stats"]
    assert (stats["version"], stats["inference_count"], stats["execution_count"]) == ("1", 4, 2)
    assert [durations[name]["count"] for name in ("success", "fail", "queue")] == [2, 1, 2]
    assert durations["success"]["ns"] > durations["compute_infer"]["ns"] > 0
    assert server.batch_sizes("echo") == {1: 1, 3: 1}


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/nope", 404), ("GET", "/v2/models/echo/infer", 405), ("GET", "/v2/models/nope", 404)],
)
def test_every_error_has_one_form(server, method, path, status):
    reply = server.call(path, method=method)
    assert (reply.status, reply.headers["content-type"], list(reply.json)) == (
        status,
        "application/json",
        ["error"],
    )


def test_the_sample_request_works(server):
    for model in ("pair", "lookup", "BYTES", "blob"):
        sample = server.call(f"/v2/models/{model}/sample")
        assert server.call(f"/v2/models/{model}/infer", sample.body).status == 200
    assert "/v2/models/{name}/infer" in server.call("/openapi.json").json["paths"]


@on_both_grpc_transports
def test_ids_and_parameters_pass_through_untouched(server):
    given = tensor([[1]], parameters={"id": "123"})
    reply = server.infer("parrot", given, id="r1", parameters={"big": 2**63, "on": True, "ratio": 0.5}).json
    assert reply["id"] == "r1"
    assert reply["parameters"] == {
        "heard_id": "r1",
        "x.id": "123",
        "big": 2**63,
        "on": True,
        "ratio": 0.5,
        "device": "cpu",
    }

    reply = server.triton_infer(
        "grpc", "parrot", {"x": X}, request_id="r2", parameters={"n": -3, "s": "abc"}
    ).get_response()
    assert reply.id == "r2"
    assert (reply.parameters["n"].int64_param, reply.parameters["s"].string_param) == (-3, "abc")
    assert reply.parameters["device"].string_param == "cpu"


@on_both_grpc_transports
@pytest.mark.parametrize(("form", "raw", "typed"), [("raw", True, False), ("both", True, True)])
def test_the_form_of_grpc_outputs_can_be_forced(serve, form, raw, typed):
    server = serve(graphs.ECHO, "--grpc-outputs", form)
    given = {"name": "x", "datatype": "FP32", "shape": [1, 1], "contents": {"fp32_contents": [1]}}
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        request = service_pb2.ModelInferRequest(model_name="echo", inputs=[given])
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert (bool(reply.raw_output_contents), bool(reply.outputs[0].contents.fp32_contents)) == (raw, typed)


@on_both_grpc_transports
def test_a_stream_keeps_its_order_and_survives_errors(server):
    replies = queue.Queue()
    with server.client("grpc") as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for number in range(400):
            model = "nope" if number == 5 else "echo" if number % 2 else "parrot"
            client.async_stream_infer(model, triton_inputs("grpc", {"x": X * number}), request_id=str(number))
        received = [replies.get(timeout=30) for _ in range(400)]
    assert "unknown model" in str(received[5])
    for number, reply in enumerate(received):
        if number != 5:
            assert reply.get_response().id == str(number)
            assert reply.get_response().parameters["triton_final_response"].bool_param
            assert reply.as_numpy("y").tolist() == (X * number).tolist()


@on_both_grpc_transports
def test_grpc_health(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        health = health_pb2_grpc.HealthStub(channel)
        assert health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
        watch = health.Watch(health_pb2.HealthCheckRequest(service="inference.GRPCInferenceService"))
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        watch.cancel()
        with pytest.raises(grpc.RpcError) as caught:
            health.Check(health_pb2.HealthCheckRequest(service="nope"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


@on_both_grpc_transports
def test_reflection_describes_every_service(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        described = DescriptorPool(database)
        methods = {
            name: described.FindServiceByName(name).methods_by_name for name in database.get_services()
        }
    assert "ModelStreamInfer" in methods["inference.GRPCInferenceService"]
    assert "Check" in methods["grpc.health.v1.Health"]
