"""Providers that can't run here, played by the CPU."""

import json
import os
import time

import onnx
import pytest

from batchline_workers.onnx.accounting import name_nodes
from batchline_workers.onnx.graph import all_nodes
from batchline_workers.onnx.session import CPU_PROVIDER
from tests.workers.accounting.runs import Pretence, kernel, listed, model_of, reasons

CUDA, TENSORRT, VITISAI = "CUDAExecutionProvider", "TensorrtExecutionProvider", "VitisAIExecutionProvider"


def network():
    return model_of(
        """g (float[n, 16, 8, 8] x) => (float[n, 4] y) {
               [conv] a = Conv(x, w)
               [norm] b = BatchNormalization(a, v, v, v, v)
               [odd] c = Shrink(b)
               [flat] d = Flatten(c)
               [product] e = MatMul(d, k)
               [bias] f = Add(e, o)
               [soft] y = Softmax(f)
           }""",
        w=(16, 16, 3, 3),
        v=(16,),
        k=(576, 4),
        o=(4,),
    )


CONV, MAP, PRODUCT = 2 * 1152 * 144, 1152, 2 * 8 * 576
TOTAL = CONV + 3 * MAP + PRODUCT + 2 * 8


@pytest.mark.parametrize("has_assignment", [True, False])
@pytest.mark.parametrize(
    ("refused", "names", "arithmetic", "partitions"),
    [
        ((), [], 0, 1),
        (("Shrink",), ["odd"], MAP, 2),
        (("Conv",), ["conv", "norm"], CONV + MAP, 1),
        (("Gemm",), ["product", "bias"], PRODUCT + 8, 2),
    ],
)
def test_fused_nodes_go_with_their_host(tmp_path, has_assignment, refused, names, arithmetic, partitions):
    run = Pretence(network(), tmp_path, refused)
    run.kernels += [kernel("Memcpy", "MemcpyFromHost", CUDA), kernel("Transpose", "Transpose", CPU_PROVIDER)]
    if not has_assignment:
        run.assigned = None
    placement = run.account()
    assert (listed(placement), placement.nodes, placement.partitions) == (names, 7, partitions)
    assert placement.offload == pytest.approx(1 - arithmetic / TOTAL)


def test_advice_credits_the_node_at_fault(tmp_path):
    placement = Pretence(network(), tmp_path, ("Conv", "Softmax")).account()
    assert reasons(placement)["norm"] == "fused into Conv 'conv', which is on the CPU"
    assert "Conv 'conv' with" in placement.advice
    assert f"{(CONV + MAP) / TOTAL:.1%}" in placement.advice


def test_a_provider_that_only_copied_took_nothing(tmp_path):
    run = Pretence(network(), tmp_path)
    for each in run.kernels:
        each["args"]["provider"] = CPU_PROVIDER
    run.kernels.append(kernel("Memcpy", "MemcpyFromHost", CUDA))
    placement = run.account()
    assert (placement.offload, placement.partitions, len(placement.cpu_nodes)) == (0, 0, 7)


def test_the_profile_overrules_the_assignment(tmp_path):
    run = Pretence(network(), tmp_path, ("Conv",))
    run.assigned = [(name, op, CUDA) for name, op, _ in run.assigned]
    assert listed(run.account()) == ["conv", "norm"]


def test_what_tensorrt_leaves_to_cuda_is_not_on_the_cpu(tmp_path):
    run = Pretence(network(), tmp_path, provider=TENSORRT)
    run.assigned = None
    run.kernels = [
        kernel("TRTKernel_graph_g_1_0_0", "TRTKernel_graph_g_1_0", TENSORRT),
        kernel("odd", "Shrink", CUDA),
        kernel("soft", "Softmax", CPU_PROVIDER),
    ]
    placement = run.account()
    assert (listed(placement), placement.offload) == (["soft"], pytest.approx(1 - 8 / TOTAL))


def test_a_plain_node_that_the_runtime_made_holds_none_of_the_users(tmp_path):
    run = Pretence(network(), tmp_path, provider=TENSORRT)
    run.assigned = None
    run.kernels = [kernel("whole", "TRTKernel_0", TENSORRT), kernel("Concat_token_4", "Concat", CPU_PROVIDER)]
    placement = run.account()
    assert (listed(placement), placement.offload) == ([], 1)


def test_shape_arithmetic_is_harmless_and_cuts_nothing(tmp_path):
    model = model_of(
        """g (float[n, 4] x, float[m, 4] z) => (float[n, 4] y) {
               [folded] twice = Add(v, v)
               a = Add(x, twice)
               [size] s = Shape(a)
               y = Expand(z, s)
           }""",
        v=(4,),
    )
    placement = Pretence(model, tmp_path, ("Shape",)).account()
    assert (placement.offload, placement.partitions, placement.advice) == (1, 1, "")
    assert listed(placement) == ["size"]
    assert "harmless" in reasons(placement)["size"]


def test_a_loop_counts_each_turn_and_a_branch_not_taken_earns_nothing(tmp_path):
    model = model_of(
        """g (float[4] x, bool c) => (float[4] y) <int64 turns = {5}> {
               a = Loop(turns, c, x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] next) {
                   on = Identity(go)
                   [each] next = Shrink(v)
               }>
               y = If(c) <then_branch = t () => (float[4] p) { p = Neg(a) },
                          else_branch = e () => (float[4] q) { q = MatMul(a, k) }>
           }""",
        k=(4, 4),
    )
    placement = Pretence(model, tmp_path, ("Shrink",)).account()
    assert listed(placement) == ["each"]
    assert placement.cpu_nodes[0].share == pytest.approx(20 / (20 + 5 + 4 + 2))


def test_nodes_inside_the_models_own_functions_are_counted(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "own": 1]>
           g (float[8, 8] x) => (float[8, 8] y) { y = own.Square(x) }
           <domain: "own", opset_import: ["": 21]> Square (a) => (c) { b = MatMul(a, a) c = Neg(b) }"""
    )
    placement = Pretence(model, tmp_path, ("MatMul",)).account()
    assert [each.op for each in placement.cpu_nodes] == ["MatMul"]
    assert placement.offload == pytest.approx(64 / (64 + 1024))


def test_new_names_avoid_the_users_and_are_stable():
    model = model_of("g (float[1] x) => (float[1] y) { a = Neg(x) [Neg_0] b = Neg(a) [Neg_0] y = Neg(b) }")
    for _ in range(2):
        name_nodes(model)
        assert [node.name for node in all_nodes(model.graph)] == ["Neg_0_", "Neg_0", "Neg_0_2"]


def test_thousands_of_refused_nodes_take_little_time(tmp_path):
    steps = " ".join(f"t{i + 1} = {'Shrink' if i % 2 else 'Neg'}(t{i})" for i in range(4000))
    run = Pretence(model_of(f"g (float[4] t0) => (float[4] t4000) {{ {steps} }}"), tmp_path, ("Shrink",))
    started = time.process_time()
    placement = run.account()
    assert time.process_time() - started < 5
    assert (len(placement.cpu_nodes), placement.partitions) == (2000, 2000)


def write_report(folder, content):
    folder.mkdir(parents=True)
    (folder / "vitisai_ep_report.json").write_text(content)
    return folder / "vitisai_ep_report.json"


REPORT = json.dumps(
    {
        "deviceStat": [{"name": "all", "nodeNum": 3}],
        "nodeStat": [
            {"device": "NPU", "opType": "Conv", "input": ["x", "w"], "output": ["b"]},
            {"device": "VITIS_EP_CPU", "opType": "Shrink", "input": ["b"], "output": ["c"]},
            {"device": "CPU", "opType": "Softmax", "input": ["f"], "output": ["y"]},
        ],
    }
)


@pytest.mark.parametrize(
    ("content", "names"), [(REPORT, ["odd", "soft"]), ("{", []), ('{"nodeStat": 1}', [])]
)
def test_vitisais_report_shows_what_its_partition_runs_on_the_cpu(tmp_path, content, names):
    run = Pretence(network(), tmp_path, provider=VITISAI)
    assert run.provider_options == {"cache_dir": str(tmp_path), "enable_cache_file_io_in_mem": "0"}
    assert "XLNX_ONNX_EP_REPORT_FILE" not in os.environ
    write_report(tmp_path / "0123abcd", content)
    assert listed(run.account()) == names


@pytest.mark.parametrize(("key", "names"), [({}, []), ({"cache_key": "mine"}, ["odd", "soft"])])
def test_an_old_report_counts_only_under_the_users_key(tmp_path, key, names):
    os.utime(write_report(tmp_path / "cache" / "mine", REPORT), (0, 0))
    run = Pretence(
        network(), tmp_path, provider=VITISAI, options={"cache_dir": str(tmp_path / "cache"), **key}
    )
    assert "cache_dir" not in run.provider_options
    assert listed(run.account()) == names
