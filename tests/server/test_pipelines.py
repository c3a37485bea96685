"""Graphs of models, written in `model.toml`."""

import json
from contextlib import ExitStack, closing

import numpy as np
import pytest

import batchline
from tests import graphs
from tests.servers import Server, tensor, wait_until

DOUBLE = "double (float[rows, width] x) => (float[rows, width] y) { y = Add(x, x) }"
NEGATE = "negate (float[rows, width] x) => (float[rows, width] y) { y = Neg(x) }"
LOOSE = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        count = int(requests[0].inputs()[0].as_numpy()[0])
        return [pb.InferenceResponse([pb.Tensor("y", np.array(["a"], object))] * count)]
"""
SIDES = [("input", "x"), ("output", "y")]
FORGETFUL = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        return [utils.InferenceResponse([]) for _ in requests]
"""


def step(model, source, result):
    return f'[[steps]]\nmodel = "{model}"\ninputs = {{ x = "{source}" }}\noutputs = {{ y = "{result}" }}\n'


def write(folder, name, text):
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "model.toml").write_text(text)
    return folder / name


@pytest.fixture
def folder(tmp_path):
    """Holds a folder for each model that a pipeline may have as a step."""
    for name, model in {
        "double": DOUBLE,
        "negate": NEGATE,
        "lookup": graphs.LOOKUP,
        "pair": graphs.PAIR,
    }.items():
        (tmp_path / name).mkdir()
        graphs.save(tmp_path / name, model, "model")
    for name in ("gated", "picky"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.{name}").touch()
    return tmp_path


@pytest.fixture
def serve(folder):
    def start(text, *flags):
        return stack.enter_context(closing(Server(write(folder, "flow", text), *flags)))

    with ExitStack() as stack:
        yield start


def outputs(reply):
    assert reply.status == 200, reply.body
    return {each["name"]: each["data"] for each in reply.json["outputs"]}


def test_a_diamond_in_any_order_and_a_pipeline_of_pipelines(folder):
    join = '[[steps]]\nmodel = "pair"\n'
    write(folder, "diamond", join + step("negate", "x", "b") + step("double", "x", "a"))
    with batchline.load(
        write(folder, "outer", step("diamond", "in", "mid") + step("double", "mid", "out"))
    ) as model:
        reply = model.infer({"in": [[1, 2]]})
    assert ({name: each.tolist() for name, each in reply.outputs.items()}, reply.device) == (
        {"out": [[6, 12]]},
        "cpu",
    )


def test_a_step_that_two_feed_runs_once_and_only_when_it_is_needed(serve):
    join = '[[steps]]\nmodel = "pair"\n'
    server = serve('outputs = ["a", "y"]\n' + step("double", "x", "a") + step("negate", "a", "b") + join)
    assert outputs(server.infer("flow", tensor([[1, 2]]), outputs=[{"name": "a"}])) == {"a": [2, 4]}
    assert outputs(server.infer("flow", tensor([[1, 2]]))) == {"a": [2, 4], "y": [4, 8]}
    counts = [server.metric("batchline_requests_total", model=name) for name in ("double", "negate", "pair")]
    assert counts == [2, 1, 1]


def test_only_the_steps_that_are_needed_run_and_an_error_names_its_step(serve):
    server = serve(step("double", "x", "twice") + step("picky", "x", "same"))
    assert outputs(server.infer("flow", tensor([[-1]]), outputs=[{"name": "twice"}])) == {"twice": [-2]}
    assert server.metric("batchline_requests_total", model="picky") == 0
    refusal = server.infer("flow", tensor([[-1]]))
    assert (refusal.status, refusal.json["error"]) == (400, "in step 2 ('picky'): x must not hold -1")
    assert server.triton_infer("grpc", "flow", {"x": np.ones((1, 1), "f")}).as_numpy("same") == 1
    assert [
        server.metric("batchline_requests_total", model="flow", outcome=each)
        for each in ("success", "invalid")
    ] == [2, 1]


def test_branches_run_side_by_side_and_share_batches_with_other_callers(serve, folder, pool):
    (closed := folder / "gated/closed").touch()
    server = serve(step("gated", "x", "a") + step("double", "x", "b"))
    first = pool.submit(server.infer, "flow", tensor([[1]]))
    wait_until(lambda: (folder / "gated/gated.gated").read_text() and server.batch_sizes("double"))
    others = [pool.submit(server.infer, name, tensor([[2]])) for name in ("flow", "gated", "flow")]
    wait_until(lambda: server.metric("batchline_queue_depth", model="gated") == 3)
    closed.unlink()
    assert outputs(first.result()) == {"a": [1], "b": [2]}
    assert [each.result().data for each in others] == [[2]] * 3
    assert server.batch_sizes("gated") == {1: 1, 3: 1}


def test_an_admitted_request_is_not_refused_halfway_and_keeps_its_versions(serve, folder, pool):
    (closed := folder / "gated/closed").touch()
    write(folder, "gated", "max_queue = 1")
    text = "max_queue = 4\n" + step("gated", "x", "a") + step("double", "a", "b")
    server = serve(text, "--model-control-mode", "explicit")
    calls = [
        pool.submit(server.infer, "flow", tensor([[value]]), parameters={"priority": 3}) for value in range(4)
    ]
    wait_until(lambda: server.metric("batchline_queue_depth", model="flow") == 4)
    assert server.infer("flow", tensor([[9]])).status == 503
    graphs.save(folder / "double", NEGATE, "model")
    update = pool.submit(server.call, "/v2/repository/models/double/load", b"")
    wait_until(lambda: server.infer("double", tensor([[1]])).data == [-1])
    closed.unlink()
    assert [call.result().data for call in calls] == [[0], [2], [4], [6]]
    assert update.result().status == 200
    assert server.infer("flow", tensor([[1]])).data == [-1]


def test_a_nested_pipeline_keeps_the_versions_of_the_moment_of_admission(serve, folder, pool):
    (closed := folder / "gated/closed").touch()
    write(folder, "inner", step("double", "x", "y"))
    write(folder, "middle", step("inner", "x", "y"))
    server = serve(step("gated", "x", "a") + step("middle", "a", "b"), "--model-control-mode", "explicit")
    call = pool.submit(server.infer, "flow", tensor([[3]]))
    wait_until((folder / "gated/gated.gated").read_text)
    graphs.save(folder / "double", NEGATE, "model")
    update = pool.submit(server.call, "/v2/repository/models/double/load", b"")
    wait_until(lambda: server.infer("inner", tensor([[1]])).data == [-1])
    closed.unlink()
    assert (call.result().data, update.result().status) == ([6], 200)
    assert server.infer("flow", tensor([[3]])).data == [-3]


def test_a_timeout_ends_the_request_and_its_steps(serve, folder):
    (closed := folder / "gated/closed").touch()
    server = serve(step("gated", "x", "a") + step("double", "a", "b"))
    assert "timeout" in server.infer("flow", tensor([[1]]), parameters={"timeout": 50_000}).json["error"]
    closed.unlink()
    assert server.infer("flow", tensor([[3]])).data == [6]
    assert server.metric("batchline_requests_total", model="double") == 1


def test_it_is_not_ready_without_a_step_and_can_take_its_steps_along(serve):
    server = serve(step("double", "x", "a") + step("negate", "a", "b"), "--model-control-mode", "explicit")
    server.call("/v2/repository/models/negate/unload", b"")
    assert server.call("/v2/models/flow/ready").status == 503
    assert "step 2 ('negate')" in server.infer("flow", tensor([[1]])).json["error"]
    assert server.call("/v2/repository/models/flow/load", b"").status == 200
    assert server.infer("flow", tensor([[1]])).data == [-2]
    server.call("/v2/repository/models/flow/unload", json.dumps({"parameters": {"unload_dependents": True}}))
    assert server.call("/v2/repository/index", b'{"ready": true}').json == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (step("double", "a", "b") + step("negate", "b", "a"), "form a cycle"),
        (step("flow", "a", "b"), "contains itself: flow -> flow"),
        (step("loop", "a", "b"), "contains itself: loop -> flow -> loop"),
        (step("double", "a", "b") + step("negate", "a", "b"), "'b' comes from both step 1"),
        (step("double", "a", "ids") + '[[steps]]\nmodel = "lookup"', r"FP32 .* from step 1 .* takes INT64"),
        ('[[steps]]\nmodel = "lookup"\n' + step("double", "y", "z"), r"FP32 \[rows\] from step 1"),
        ('[[steps]]\nmodel = "double"\ninputs = { z = "a" }', "has no input 'z'"),
        ('outputs = ["c"]\n' + step("double", "a", "b"), "no step gives its output 'c'"),
        ('[[steps]]\nmodel = "double"\nversion = 2', "no version '2'"),
        ('[[steps]]\nmodel = "../double"', "is not a served model"),
        ('[[steps]]\nmodle = "double"', "modle"),
    ],
)
def test_what_cannot_work_is_refused_at_load(folder, text, message):
    write(folder, "loop", step("flow", "a", "b"))
    with pytest.raises(batchline.SetupError, match=message):
        batchline.load(write(folder, "flow", text))


def test_classes_of_an_output_that_a_python_step_leaves_out_or_sends_as_text(serve, folder):
    tensors = [
        f'{role} {{name: "{name}" data_type: TYPE_FP32 dims: [1]}}'
        for role, name in [("input", "x"), ("output", "y")]
    ]
    (folder / "loose/1").mkdir(parents=True)
    (folder / "loose/config.pbtxt").write_text("\n".join(tensors))
    (folder / "loose/1/model.py").write_text(LOOSE)
    server = serve(step("loose", "x", "y"))
    wanted = [{"name": "y", "parameters": {"classification": 1}}]
    assert outputs(server.infer("flow", tensor([0]), outputs=wanted)) == {}
    failure = server.infer("flow", tensor([1]), outputs=wanted)
    assert (failure.status, "the model gave BYTES" in failure.json["error"]) == (500, True)


def test_it_is_not_ready_while_an_updated_step_does_not_fit(serve, folder):
    server = serve(step("double", "x", "a") + step("negate", "a", "b"), "--model-control-mode", "explicit")
    for model, status in [(NEGATE.replace("float", "int32"), 503), (NEGATE.replace("width", "2"), 200)]:
        graphs.save(folder / "negate", model, "model")
        assert server.call("/v2/repository/models/negate/load", b"").status == 200
        assert server.call("/v2/models/flow/ready").status == status


def test_a_step_that_leaves_a_tensor_out_is_not_the_callers_fault(serve, folder):
    (folder / "forgetful/1").mkdir(parents=True)
    tensors = [f'{role} {{ name: "{name}" data_type: TYPE_FP32 dims: [-1, -1] }}' for role, name in SIDES]
    (folder / "forgetful/config.pbtxt").write_text(" ".join(['backend: "python"', *tensors]))
    (folder / "forgetful/1/model.py").write_text(FORGETFUL)
    reply = serve(step("forgetful", "x", "a") + step("double", "a", "b")).infer("flow", tensor([[1]]))
    assert (reply.status, "'x' is missing" in reply.json["error"]) == (500, True)
