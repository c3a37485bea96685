"""A mixed repository behind a real server."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests import graphs
from tests.repository.folders import ECHO, onnx, write
from tests.servers import Server, tensor

LOOKUP = """name: "lookup"
backend: "onnxruntime"
max_batch_size: 4
version_policy { all {} }
input { name: "ids" data_type: TYPE_INT64 dims: 1 reshape {} }
instance_group { kind: KIND_GPU }
dynamic_batching {
  max_queue_delay_microseconds: 100
  priority_levels: 2
  default_priority_level: 1
  priority_queue_policy { key: 2 value { max_queue_size: 5 } }
}
parameters { key: "execution_mode" value { string_value: "0" } }
"""
ENSEMBLE = """platform: "ensemble"
max_batch_size: 4
input { name: "id" data_type: TYPE_INT64 dims: 1 }
output { name: "value" data_type: TYPE_FP32 }
ensemble_scheduling { step { model_name: "lookup" model_version: 1
  input_map { key: "ids" value: "id" } output_map { key: "y" value: "value" } } }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {
        "lookup/config.pbtxt": LOOKUP,
        "lookup/1/model.onnx": onnx(graphs.LOOKUP),
        "lookup/2/model.onnx": onnx(graphs.LOOKUP.replace("13", "23")),
        "chain/config.pbtxt": ENSEMBLE,
        "chain/1": None,
        "bare/7/model.onnx": ECHO,
        "amd/config.toml": 'name = "amd"\nplatform = "onnx_onnxv1"\n',
        "amd/1/net.onnx": ECHO,
        "corrupt/1/model.onnx": "not a model",
        "engine/config.pbtxt": 'platform: "tensorrt_plan"',
        "engine/1/model.plan": "",
        ".ipynb_checkpoints/model.onnx": "",
        "lost+found": None,
        "README.md": "",
    }
    with closing(Server(write(tmp_path_factory.mktemp("repository"), files))) as server:
        yield server


def test_good_models_serve_and_bad_ones_are_named_with_their_reason(server):
    for name in ("bare", "amd"):
        assert server.infer(name, tensor([[1, 2]])).data == [1, 2]
    reasons = {each["name"]: each.get("reason") for each in server.call("/v2/repository/index", b"").json}
    assert reasons.keys() == {"amd", "bare", "chain", "corrupt", "engine", "lookup"}
    assert "corrupt/1/model.onnx can't be served" in reasons["corrupt"]
    assert "'tensorrt_plan' is not supported" in reasons["engine"]
    assert server.log.count("ignoring these") == 1
    assert not any(stray in server.log for stray in ("ipynb", "lost+found", "README"))


def test_each_version_answers_and_the_latest_is_the_default(server):
    ids = tensor([[3]], "ids", "INT64")
    answers = [server.infer(f"lookup{path}", ids).data for path in ("/versions/1", "/versions/2", "")]
    assert answers == [[13], [23], [23]]
    reply = server.triton_infer("grpc", "lookup", {"ids": np.array([[0]] * 9)})
    assert reply.as_numpy("y").tolist() == [10] * 9


def test_an_ensemble_calls_the_version_that_it_names(server):
    assert server.infer("chain", tensor([[3]], "id", "INT64")).data == [13]
    with server.client("grpc") as client:
        assert client.get_model_config("chain").config.ensemble_scheduling.step[0].model_version == 1


def test_the_config_comes_back_completed_on_both_transports(server):
    config = server.call("/v2/models/lookup/config").json
    assert (config["backend"], config["max_batch_size"]) == ("onnxruntime", 4)
    assert (config["input"][0]["dims"], config["input"][0]["reshape"]) == ([1], {"shape": []})
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": []}]
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 100
    assert "null" not in json.dumps(config)
    with server.client("grpc") as client:
        message = client.get_model_config("lookup").config
    assert message.version_policy.HasField("all")
    assert message.input[0].HasField("reshape")
    assert message.dynamic_batching.priority_queue_policy[2].max_queue_size == 5
    assert message.parameters["execution_mode"].string_value == "0"
