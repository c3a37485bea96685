"""No caller can end the server: a graph on which one might runs in a process of its own."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest

import batchline
from batchline_protos.errors import TooLargeError, UnavailableError
from batchline_workers import memory
from batchline_workers.onnx.hazards import hazard
from tests import graphs
from tests.conformance.awkward import attempts, fatal
from tests.conformance.cases import network_cases
from tests.servers import ROOT, Server, environment, tensor
from tests.workers.accelerated import networks
from tests.workers.analysis.test_real_models import minilm

OVERFLOW = """overflow (int64[rows] x) => (int64[rows] y) <int64 one = {1}, int64 minus = {-1}> {
    less = Sub(x, one)
    y = Div(less, minus)
}"""
COUNT = """count (int64[1] x) => (int64[1] y) <bool go = {1}> {
    y = Loop(x, go, x) <body = step (int64 i, bool on, int64[1] a) => (bool still, int64[1] b) {
        still = Identity(on)
        b = Neg(a)
    }>
}"""
FILL = "fill (int64[1] x) => (float[n] y) { y = ConstantOfShape(x) }"
SQUARE = """square (float[n, 1] x) => (float[1, 1] y) {
    row = Transpose(x)
    products = MatMul(x, row)
    y = ReduceMax(products)
}"""


def integers(*values):
    return tensor(list(values), datatype="INT64")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (OVERFLOW, "its Div may divide the lowest integer by -1"),
        ("g (int32[n] a, int32[n] b) => (int32[n] y) { y = Mod(a, b) }", "its Mod may divide"),
        ("g (int32[n] a, int32 b = {2}) => (int32[n] y) { y = Div(a, b) }", "its Div may divide"),
        (COUNT, "its Loop is not known to survive"),
        (FILL, "its ConstantOfShape takes a size from the request"),
        ("g (float[n] x) => (float[n] y) { y = com.example.Relu(x) }", "its Relu is not known"),
        (
            "g (float[1] x) => (float[n] y) { y = Expand(x, size) size = Cast<to = 7>(x) }",
            "its Expand takes a size",
        ),
        (
            """g (int64[1] x, bool c) => (float[n] y) {
                size = If(c) <then_branch = a () => (int64[1] p) { p = Abs(x) },
                              else_branch = b () => (int64[1] q) { q = Neg(x) }>
                y = ConstantOfShape(size)
            }""",
            "its ConstantOfShape takes a size",
        ),
        (
            """g (int64[1] x) => (float[n] y) { y = own.Fill(x) }
            <domain: "own", opset_import: ["": 21]> Fill (a) => (b) { b = ConstantOfShape(a) }""",
            "its ConstantOfShape takes a size",
        ),
    ],
)
def test_what_a_caller_could_turn_against_the_process(text, reason):
    assert hazard(graphs.parse(text)).startswith(reason)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n] a, float[n] b) => (float[n] y) { c = Neg(a) d = Sqrt(b) y = Div(c, d) }",
        "g (int64[n] x) => (int64[n] y) { two = Constant<value = int64 {2}>() y = Div(x, two) }",
        "g (float[n] x) => (float[m] y) { size = Shape(x) half = Div(size, size) y = ConstantOfShape(half) }",
    ],
)
def test_harmless_divisions_and_shape_arithmetic_stay_in_process(text):
    assert hazard(graphs.parse(text)) is None


def test_ordinary_networks_stay_in_process():
    models = {case.name: case.model for case in network_cases()}
    models |= {"dense": networks.dense(), "encoder": networks.attention()}
    assert {name: hazard(model) for name, model in models.items()} == dict.fromkeys(models)


@pytest.mark.full
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_stays_in_process(file):
    assert hazard(minilm(file)) is None


def test_a_trap_a_hang_and_a_huge_size_cost_only_their_own_requests(tmp_path):
    for text in (OVERFLOW, COUNT, FILL):
        graphs.save(tmp_path, text)
    with closing(Server(tmp_path, "--run-timeout-seconds", 2)) as server:
        # The model's file is not needed again.
        (tmp_path / "overflow.onnx").write_bytes(b"")
        trapped = server.infer("overflow", integers(1 - 2**63))
        assert (trapped.status, "SIGFPE" in trapped.json["error"]) == (500, True)
        assert server.infer("overflow", integers(5, -(2**63))).data == [-4, 1 - 2**63]
        assert "was killed" in server.infer("count", integers(2**62)).json["error"]
        assert server.infer("count", integers(3)).data == [-3]
        # Three quarters of the memory, which the kernel would grant.
        refused = server.infer("fill", integers(memory.usable_bytes() * 3 // 16))
        assert (refused.status, "allocat" in refused.json["error"]) == (400, True)
        assert server.infer("fill", integers(2)).data == [0, 0]


def test_changed_weights_are_not_served_by_a_restarted_process(tmp_path):
    model = graphs.parse("g (int64[n, 1] x) => (int64[n, 512] y) { y = Div(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, -1), "w"))
    onnx.save(model, tmp_path / "g.onnx", save_as_external_data=True, location="g.data")
    with batchline.load(tmp_path / "g.onnx") as loaded:
        (tmp_path / "g.data").write_bytes(np.full(512, 2).tobytes())
        for child in psutil.Process().children():
            if "isolation.host" in " ".join(child.cmdline()):
                child.kill()
        with pytest.raises(UnavailableError, match="has not restarted"):
            loaded.infer({"x": [[4]]})


def test_a_small_input_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "usable_bytes", lambda: 16 << 20)
    with batchline.load(graphs.save(tmp_path, SQUARE)) as model:
        for length in (3, 1024, 500):
            assert model.infer({"x": np.full((length, 1), 2, "f")})["y"].item() == 4
        with pytest.raises(TooLargeError, match=r"a tensor of 16 MiB .* allows 4;"):
            model.infer({"x": np.ones((2048, 1), "f")})


def run_harness(*arguments):
    command = [sys.executable, *arguments]
    variables = environment(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    return subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, check=True).stdout


def report_overflow():
    tries = list(attempts({"x": np.array([1]), "z": np.array([1])}))
    model = graphs.parse("g (int64[] x, int64[] z) => (int64[] y) { y = Div(x, z) }")
    print([(attempt.label, signal) for attempt, signal in fatal(model, tries)])


@pytest.mark.full
def test_the_harness_finds_a_trap():
    found = run_harness("-c", "from tests.conformance.test_hazards import *; report_overflow()")
    assert b"('x the lowest, z -1', 'SIGFPE')" in found


@pytest.mark.full
@pytest.mark.timeout(300)
def test_every_trusted_operator_survives_awkward_inputs():
    found = json.loads(run_harness("-m", "tests.conformance.trusted", "4"))
    assert (found["deaths"], found["untried"]) == ([], [])
