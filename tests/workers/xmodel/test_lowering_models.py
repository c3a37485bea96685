"""The lowered model as a whole: its boundary, its kernels, and when there is none."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.lowering import (
    has_free_batch,
    integer_path,
    is_built_in,
    lower,
    repaired,
    self_test,
)
from tests.workers.xmodel import reference
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.checks import IMAGE, computed, layer, rectified, start
from tests.workers.xmodel.reference import random_bytes, run


@pytest.mark.parametrize(
    ("stored", "op_type", "attributes", "function"),
    [
        ((2, 3), "relu", {}, lambda x: x),
        ((1, 3), "softmax", {"axis": 0}, np.ones_like),
        ((1, 1, 3), "transpose", {"order": [1, 0, 2]}, lambda x: x),
        ((1, 3), "reduction_sum", {"axis": [0], "keep_dims": True}, lambda x: x),
        ((1, 4), "reshape", {}, lambda x: x.reshape(2, 2)),
    ],
)
def test_a_batch_that_is_not_free_is_kept_as_stored(tmp_path, stored, op_type, attributes, function):
    values = np.arange(np.prod(stored), dtype=np.float32).reshape(stored)
    model = Builder()
    model.op(op_type, model.input("x", stored), function(values).shape, name="y", **attributes)
    graph = model.read(tmp_path)
    assert not has_free_batch(graph)
    np.testing.assert_array_equal(run(graph, {"x": values})["y"], function(values), strict=True)


def test_a_piece_has_its_boundarys_names_and_types(tmp_path):
    model, x = start(fix_point=1)
    custom = model.op("Mylayer", model.fix2float(x), name="t0")
    model.op("relu", model.fix2float(model.download(model.float2fix(custom, 1), name="t1")))
    graph = model.read(tmp_path)
    assert [op.type for op in graph.ops if not is_built_in(op)] == ["Mylayer"]
    piece = [op for op in graph.ops if op.type in ("float2fix", "download")]
    outputs = run(graph, {"t0": IMAGE / np.float32(2)}, piece)
    np.testing.assert_array_equal(outputs.pop("t1"), IMAGE, strict=True)
    assert not outputs


def test_integer_layers_follow_each_other_with_nothing_between(tmp_path):
    if len(self_test.exact_kernels().weight_types) < 4:
        pytest.skip("this CPU lacks exact integer kernels")
    model, x = start()
    rectified(model, rectified(model, x))
    graph = model.read(tmp_path)
    operators = " ".join(node.op_type for node in lower(graph, computed(graph)).graph.node)
    assert "QLinearConv Clip QLinearConv Clip" in operators
    assert "QLinearConv" not in {
        node.op_type for node in lower(graph, computed(graph), integer=False).graph.node
    }


@pytest.mark.parametrize("nudge", [1, 1 + 2.0**-21])
def test_the_self_test_rejects_kernels_that_misround(monkeypatch, nudge):
    monkeypatch.setattr(integer_path, "_CONVOLUTION_NUDGE", nudge)
    monkeypatch.setattr(integer_path, "_ADDITION_NUDGE", 1)
    kernels = self_test.exact_kernels.__wrapped__()
    assert kernels == self_test.Kernels()
    assert str(kernels) == "float kernels, float32 weights"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"nonlinear": "GELU"}, "nonlinear = 'GELU', which is not supported"),
        ({"nonlinear": "RELU6"}, "nonlinear = 'RELU6'"),
        ({"nonlinear": "LEAKYRELU", "LEAKYRELU_alpha": 0.5}, "LEAKYRELU_alpha = 0.5"),
        ({"nonlinear": "HSIGMOID"}, "lacks its attribute 'hsigmoid_in'"),
        ({"stride": [0, 1]}, r"stride = \[0, 1\]"),
        ({"stride": [2, 2]}, r"can't fit \[7, 9\] windows"),
        ({"kernel": [2, 2]}, r"weights of shape \[4, 1, 1, 16\]"),
        ({"group": 2}, "group = 2"),
    ],
)
def test_what_cannot_be_run_exactly_is_refused(tmp_path, edit, reason):
    model, x = start(fix_point=5)
    layer(model, x, np.ones((4, 1, 1, 16)), shift=1).attributes.update(edit)
    graph = model.read(tmp_path)
    with pytest.raises(SetupError, match=reason):
        lower(graph, computed(graph))


def one_of_everything():
    model, x = start(random_bytes(1, 4, 4, 4), 2)
    with model.dpu():
        y = layer(model, model.upload(x), np.ones((4, 3, 3, 4)), np.ones(4), shift=3, pad=[1, 1, 1, 1])
        y = layer(model, y, np.ones((1, 1, 1, 4)), shift=1, op_type="depthwise-conv2d-fix", nonlinear="RELU")
        y = model.pool(model.op("eltwise-fix", [y, y], fix_point=1, type="ADD"), "AVG", [3, 3], fix_point=1)
        up = model.op("upsample-fix", y, (1, 4, 4, 4), 1, mode="NEAREST")
        spread = layer(
            model, y, np.ones((4, 2, 2, 4)), shift=1, op_type="transposed-conv2d-fix", stride=[2, 2]
        )
        y = model.pool(
            model.op("concat-fix", [up, spread], (1, 4, 4, 8), 1, axis=3), "MAX", [2, 2], fix_point=1
        )
        y = model.op("tile-fix", y, (1, 6, 6, 2), 1, reverse=True, stride=2)
    y = model.fix2float(model.op("hard-sigmoid-fix", y, fix_point=7, hsigmoid_in=1, shift_hsigmoid=8))
    model.op("priorbox", [y, y], (1, 2, 144), min_sizes=[2.0], clip=False, step=[1.0], offset=0.5)
    y = model.op(
        "avgpool2d", model.op("resize", y, (1, 4, 4, 2), mode="BILINEAR"), kernel=[1, 1], stride=[1, 1]
    )
    y = model.op("reduction_max", model.op("transpose", y, order=[0, 2, 1, 3]), (1, 4, 2), axis=[1])
    factors = [model.fix(model.op("reshape", y, (1, 8)), 4), model.fix(model.constant(np.ones((8, 3))), 4)]
    y = model.op("matmul", {"input": factors, "bias": [model.fix(model.constant(np.ones(3)), 4)]}, (1, 3))
    model.op("softmax", model.fix(y, 2), axis=-1)
    return model


NUMBERS = st.sampled_from([-63, -1, 0, 1, 2, 3, 4, 8, 63, 2**31 - 1])
VALUES = (
    NUMBERS
    | st.lists(NUMBERS, max_size=4)
    | st.sampled_from(["", "MUL", b"x", np.inf, [np.nan], [1e38], True])
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_file_is_refused_or_runs(tmp_path, data):
    model = one_of_everything()
    at = data.draw(st.integers(1, len(model.nodes) - 1))
    node, earlier = model.nodes[at], st.sampled_from(model.nodes[:at])
    match data.draw(st.sampled_from(["attribute", "tensor", "shape", "operands", "type", "datatype"])):
        case "attribute":
            node.attributes[data.draw(st.sampled_from([*node.attributes, "pad"]))] = data.draw(VALUES)
        case "tensor":
            node.tensor_attributes[data.draw(st.sampled_from(["fix_point", "ddr_addr"]))] = data.draw(VALUES)
        case "shape":
            node.shape = data.draw(st.lists(st.integers(1, 4), max_size=5))
        case "operands":
            role = data.draw(st.sampled_from(["input", "weights", "bias"]))
            node.arguments[role] = data.draw(st.lists(earlier, max_size=2))
        case "type":
            node.type = data.draw(st.sampled_from(model.nodes[1:])).type
        case "datatype":
            node.type_code_and_width = data.draw(st.sampled_from([(2, 8), (4, 32), (0, 32), (2, 16)]))
    try:
        graph = repaired(model.read(tmp_path))
        outputs = run(graph, reference.random_inputs(graph, computed(graph)))
    except SetupError:
        return
    assert {name: each.shape for name, each in outputs.items()} == {
        op.output.name: op.output.shape for op in graph.outputs
    }


def test_the_file_that_is_damaged_above_is_sound(tmp_path):
    outputs = run(one_of_everything().read(tmp_path), {"x": random_bytes(2, 4, 4, 4)})
    assert sorted(each.shape for each in outputs.values()) == [(2, 2, 144), (2, 3)]
