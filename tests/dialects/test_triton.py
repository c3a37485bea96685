"""Classification, the `nv_inference_*` metrics, and the refusal of Triton's other extensions."""

import random

import numpy as np
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException

from tests.servers import CLIENTS, tensor, triton_inputs

SCORES = [[0.5, 2, 1, -1], [4, 3, 2, 5]]
BY_ROW = [["2.000000:1:dog", "1.000000:2:fox"], ["5.000000:3", "4.000000:0:cat"]]
both_transports = pytest.mark.parametrize("transport", CLIENTS)


def classify(server, model, values, count, datatype="FP32", others=()):
    outputs = [{"name": "y", "parameters": {"classification": count}}, *others]
    return server.infer(model, tensor(values, datatype=datatype), outputs=outputs)


@both_transports
@pytest.mark.parametrize(
    ("model", "expected"), [("pets", BY_ROW), ("batched", BY_ROW), ("whole", ["5.000000:7", "4.000000:4"])]
)
def test_classes_have_labels_and_the_batch_axis_of_the_config(server, transport, model, expected):
    wanted = [CLIENTS[transport].InferRequestedOutput("y", class_count=2)]
    with server.client(transport) as client:
        reply = client.infer(model, triton_inputs(transport, {"x": np.float32(SCORES)}), outputs=wanted)
    assert reply.as_numpy("y").astype(str).tolist() == expected


def test_ties_keep_their_order_nan_is_last_and_other_outputs_are_untouched(server):
    classes, doubled = classify(server, "echo", [["NaN", 1, 1]], 10**18, others=[{"name": "y2"}]).json[
        "outputs"
    ]
    assert (classes["datatype"], classes["shape"]) == ("BYTES", [1, 3])
    assert classes["data"] == ["1.000000:1", "1.000000:2", "nan:0"]
    assert doubled["data"] == ["NaN", 2, 2]


@pytest.mark.parametrize(
    ("model", "datatype", "choices"),
    [
        ("echo", "FP32", range(-3000, 3000)),
        ("echo", "FP32", [*range(100), "NaN", "-Infinity"]),
        ("echo", "FP32", ["NaN"] * 200 + [1]),
        ("integers", "INT8", range(-128, 128)),
        ("integers", "INT8", [-128]),
    ],
)
def test_a_few_classes_of_many_are_the_first_of_them_all(server, model, datatype, choices):
    draw = random.Random(0)
    scores = [draw.choices(choices, k=400) for _ in range(3)]
    every = np.reshape(classify(server, model, scores, 400, datatype).data, (3, 400))
    assert classify(server, model, scores, 7, datatype).data == every[:, :7].ravel().tolist()


def test_integer_scores_zero_classes_and_empty_rows(server):
    assert classify(server, "integers", [[-128, 127, 0]], 3, "INT8").data == ["127:1", "0:2", "-128:0"]
    assert classify(server, "echo", [[1, 2]], 0).data == [1, 2]
    assert classify(server, "echo", [[], []], 2).json["outputs"][0]["shape"] == [2, 0]


@pytest.mark.parametrize("count", [-1, 1.5, True, "2"])
def test_a_count_that_is_none(server, count):
    reply = classify(server, "echo", [[1]], count)
    assert (reply.status, "'classification'" in reply.json["error"]) == (400, True)


def test_strings_have_no_classes(server):
    assert "needs numbers" in classify(server, "text", [["a"]], 1, "BYTES").json["error"]


def test_tritons_metrics_are_ours_under_its_names(server):
    server.infer("pair", tensor([[1, 2]] * 3, "a"), tensor([[1, 2]] * 3, "b"))
    server.infer("pair", tensor([[1]], "a"))

    def ours(name, **labels):
        return server.metric(f"batchline_{name}", model="pair", **labels)

    def theirs(name, **labels):
        return server.metric(f"nv_inference_{name}", model="pair", version="1", **labels)

    assert theirs("request_success") == ours("requests_total", outcome="success") > 0
    assert theirs("request_failure", reason="OTHER") == ours("requests_total", outcome="invalid") > 0
    assert theirs("count") == ours("rows_total") > theirs("exec_count") == ours("batch_size_count")
    for phase, own in {"request": "request", "queue": "queue", "compute_infer": "compute"}.items():
        assert theirs(f"{phase}_duration_us") == pytest.approx(
            ours(f"{own}_duration_seconds_sum") * 1e6, abs=2
        )


@pytest.mark.parametrize("accept", ["text/plain", "application/openmetrics-text; version=1.0.0"])
def test_the_names_are_exact_in_both_formats(server, accept):
    text = server.call("/metrics", headers={"Accept": accept}).body.decode()
    for name in ("count", "request_success", "compute_output_duration_us", "pending_request_count"):
        assert f'\nnv_inference_{name}{{model="echo",version="1"}} ' in text
    if "openmetrics" in accept:
        families = {family.name: family for family in text_string_to_metric_families(text)}
        reasons = {sample.labels["reason"] for sample in families["nv_inference_request_failure"].samples}
        assert reasons == {"REJECTED", "CANCELED", "BACKEND", "OTHER"}


@both_transports
@pytest.mark.parametrize(
    ("call", "extension"),
    [
        ("get_system_shared_memory_status", "system_shared_memory"),
        ("unregister_cuda_shared_memory", "cuda_shared_memory"),
        ("get_trace_settings", "trace"),
        ("get_log_settings", "logging"),
    ],
)
def test_an_unsupported_call_is_refused_by_name(server, transport, call, extension):
    assert extension not in server.call("/v2").json["extensions"]
    with (
        server.client(transport) as client,
        pytest.raises(InferenceServerException, match=extension) as caught,
    ):
        getattr(client, call)()
    assert caught.value.status() in ("501", "StatusCode.UNIMPLEMENTED")


@both_transports
def test_a_request_that_needs_an_extension_is_not_answered_as_a_plain_one(server, transport):
    triton, plain = CLIENTS[transport], triton_inputs(transport, {"x": np.float32(SCORES)})
    shared_input, shared_output = triton.InferInput("x", [1, 2], "FP32"), triton.InferRequestedOutput("y")
    for shared in (shared_input, shared_output):
        shared.set_shared_memory("region", 8)
    requests = {
        "'sequence_id': the sequence": {"inputs": plain, "sequence_id": "mine"},
        "input 'x'.*shared memory": {"inputs": [shared_input]},
        "output 'y'.*shared memory": {"inputs": plain, "outputs": [shared_output]},
    }
    with server.client(transport) as client:
        for mention, request in requests.items():
            with pytest.raises(InferenceServerException, match=mention):
                client.infer("echo", **request)
    assert server.infer("echo", tensor([[1]]), parameters={"sequence_id": 0, "sequence_end": False}).data == [
        1
    ]
