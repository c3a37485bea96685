"""amdinfer's lenient binding, which is for its own callers and models alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.servers import Server, on_both_grpc_transports, tensor

AMDINFER = {"User-Agent": "DrogonClient"}


def measured(string):
    return tensor([string], "input0", "BYTES", shape=[len(string.encode())])


def only_output(reply):
    assert reply.status == 200, reply.body
    (output,) = reply.json["outputs"]
    return output["shape"], output["data"]


def test_one_sample_under_any_name_is_bound_only_for_its_callers(server):
    sample = tensor([1, 2, 3, 4], "image", parameters={"mine": 1})
    assert only_output(server.infer("pets", sample, headers=AMDINFER)) == ([4], [1, 2, 3, 4])
    assert server.infer("pets", sample).status == 400
    assert only_output(server.infer("pets", tensor([[1, 2, 3, 4]]), headers=AMDINFER))[0] == [1, 4]


def test_its_models_are_lenient_to_every_caller(server):
    sample = tensor(np.ones((2, 4, 3), int).tolist(), "input0", "INT8")
    assert only_output(server.infer("amd", sample)) == ([2, 4, 3], [1] * 24)
    assert only_output(server.infer("amd_text", measured("hello"))) == ([1], ["hello"])


def test_a_sample_has_classes_too(server):
    wanted = [{"name": "y", "parameters": {"classification": 1}}]
    reply = server.infer("pets", tensor([1, 9, 3, 4]), outputs=wanted, headers=AMDINFER)
    assert only_output(reply) == ([14], ["9.000000:1:dog"])


def test_inputs_are_bound_by_position_unless_they_could_be_swapped(server):
    first, second = tensor([5, 7], "input0"), tensor([1, 2], "input1", "INT32")
    assert only_output(server.infer("mixed", second, first, headers=AMDINFER)) == ([2], [4, 5])
    refused = server.infer("pair", first, tensor([1, 2], "input1"), headers=AMDINFER)
    assert (refused.status, "could be meant for 'b'" in refused.json["error"]) == (400, True)
    assert server.infer("pair", tensor([1, 2], "b"), tensor([5, 7], "a"), headers=AMDINFER).data == [4, 5]
    assert (
        "unknown input"
        in server.infer("mixed", first, second | {"name": "b"}, headers=AMDINFER).json["error"]
    )


def test_strings_that_are_shaped_by_their_length_share_a_batch_and_stay_apart(models):
    strings = ["abc", "d\u00e9\u00e9", ""]
    with (
        closing(Server(models / "text", "--max-batch-size", 3, "--max-delay-ms", 60_000)) as server,
        ThreadPoolExecutor() as pool,
    ):
        replies = pool.map(lambda each: server.infer("text", measured(each), headers=AMDINFER), strings)
        assert list(map(only_output, replies)) == [([3], ["abc"]), ([5], ["d\u00e9\u00e9"]), ([0], [""])]
        assert server.batch_sizes("text") == {3: 1}
        assert "expected 3 values" in server.infer("text", measured("abc")).json["error"]
        # Nothing but amdinfer's own form is let through, and this server lets nobody load.
        assert server.infer("text", measured("abc") | {"shape": [2]}, headers=AMDINFER).status == 400
        for path in (
            "workers/xmodel/load",
            "workers/text/unload",
            "repository/models/text/versions/1/unload",
        ):
            assert "--model-control-mode" in server.call(f"/v2/{path}", b"null").json["error"]


@pytest.mark.parametrize(
    "body", [b'"BYTES"', b'{"BYTES":1}', b'{"inputs":[{"datatype":"BYTES"}]}', b'{"inputs":["BYTES"']
)
def test_a_broken_body_is_the_codecs_to_refuse(server, body):
    assert server.call("/v2/models/text/infer", body, AMDINFER).status == 400


def test_several_strings_are_refused_rather_than_misread(server):
    reply = server.infer("text", tensor([["a", "b"]], datatype="BYTES"), headers=AMDINFER)
    assert (reply.status, "reads one string" in reply.json["error"]) == (400, True)


@on_both_grpc_transports
def test_a_grpc_caller_is_known_by_its_agent_and_its_request(server):
    def call(agent, sent=b"hello", model="text", **fields):
        string = {"name": "x", "datatype": "BYTES", "shape": [5], "contents": {"bytes_contents": [sent]}}
        options = [("grpc.primary_user_agent", agent)]
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", options) as channel:
            request = service_pb2.ModelInferRequest(model_name=model, inputs=[string], **fields)
            return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request).outputs[0]

    output = call("grpc-c++/1.51.1", b"hello\xfe\x7f")  # As its client overruns a string.
    assert (output.shape, output.contents.bytes_contents) == ([5], [b"hello"])
    with pytest.raises(grpc.RpcError, match="expected 5 values"):
        call("grpc-c++/1.60.0")
    with pytest.raises(grpc.RpcError, match="expected 5 values"):
        call("grpc-c++/1.51.1", outputs=[{"name": "y"}])
    assert call("other", model="amd_text").shape == [1]
    with pytest.raises(grpc.RpcError, match="expected 5 values"):
        call("other", b"hello there", "amd_text")
