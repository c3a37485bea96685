"""The ops around a DPU's, and quantized-only files, against NumPy."""

import numpy as np
import pytest

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.lowering import (
    lower,
    repaired,
)
from tests.workers.xmodel.checks import IMAGE, check, computed, layer, start
from tests.workers.xmodel.reference import dpu_round, leaky, random_bytes, run, sums, windows


@pytest.mark.parametrize(
    ("mode", "ties"), [("DPU_ROUND", [3, -2, 0]), ("STD_ROUND", [3, -3, -1]), ("PY3_ROUND", [2, -2, 0])]
)
def test_floats_are_rounded_by_the_ops_mode(mode, ties):
    under_half = np.nextafter(np.float32(0.5), np.float32(0))
    values = np.array([[2.5, -2.5, -0.5, under_half, -under_half, 127.5, -np.inf]], np.float32) * 4
    model, x = start(values, None)
    model.float2fix(x, -2, round_mode=mode)
    check(model, np.array([[*ties, 0, 0, 127, -128]], np.int8), x=values)


def test_a_quantized_only_network(tmp_path):
    model, x = start(fix_point=None, compiled=False)
    weights, dense, bias = random_bytes(8, 3, 3, 16), random_bytes(10, 32), random_bytes(10)

    def fixed(values, fix_point):
        return [model.fix(model.constant(values / 2**fix_point), fix_point)]

    window = {"kernel": [3, 3], "stride": [2, 2], "pad_mode": "SAME"}
    y = model.op("conv2d", {"input": [model.fix(x, 4)], "weights": fixed(weights, 7)}, (1, 4, 5, 8), **window)
    y = model.op("maxpool2d", model.fix(model.op("relu", y), 1), (1, 2, 2, 8), kernel=[2, 2], stride=[2, 2])
    sizes = model.op("stack", [model.constant([1]), model.constant([32])], (2,), axis=0)
    y = model.op("reshape", {"input": [y], "shape": [sizes]}, (1, 32))
    y = model.op(
        "matmul", {"input": [y, *fixed(dense, 6)], "bias": fixed(bias, 3)}, (1, 10), transpose_b=True
    )
    model.fix(y, -1)

    features = dpu_round(sums(IMAGE, weights, stride=(2, 2), pad=(1, 1, 1, 1)).clip(0) / 2**10)
    pooled = windows(features, (2, 2), (2, 2)).max(axis=(3, 4)).reshape(3, 32)
    check(model, dpu_round((pooled @ dense.T + bias * 16.0) / 2**8) * 2.0, x=IMAGE / np.float32(16))
    graph = model.read(tmp_path)
    assert "MatMul" not in {node.op_type for node in lower(graph, computed(graph)).graph.node}


@pytest.mark.parametrize(
    ("op_type", "attributes", "function"),
    [
        ("relu", {}, lambda x: x.clip(0)),
        ("relu6", {}, lambda x: x.clip(0, 6)),
        ("leaky-relu", {"alpha": 0.25}, lambda x: leaky(x, 0.25)),
        ("sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
        ("tanh", {}, np.tanh),
        ("softmax", {"axis": 1}, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("transpose", {"order": [0, 3, 1, 2]}, lambda x: x.transpose(0, 3, 1, 2)),
        ("reduction_max", {"axis": [2], "keep_dims": True}, lambda x: x.max(2, keepdims=True)),
        ("reduction_mean", {"axis": [1, 2]}, lambda x: x.mean((1, 2))),
        ("reduction_sum", {"axis": [-1]}, lambda x: x.sum(-1)),
        ("avgpool2d", {"global": True}, lambda x: x.mean((1, 2), keepdims=True)),
        ("flatten", {}, lambda x: x.reshape(3, -1)),
    ],
)
def test_float_operators_after_a_convolution(op_type, attributes, function):
    model, x = start(fix_point=4)
    copied = layer(model, x, np.full((1, 1, 1, 16), 2), shift=1, op_type="depthwise-conv2d-fix")
    expected = function(IMAGE / 16)
    model.op(op_type, model.fix2float(copied), (1, *expected.shape[1:]), **attributes)
    check(model, expected, tolerance=1e-6, x=IMAGE)


def test_float_layers_that_no_fix_follows():
    model, x = start(fix_point=None, compiled=False)
    weights, bias, matrix = random_bytes(4, 1, 1, 16, limit=4), random_bytes(4), random_bytes(4, 5, limit=4)
    arguments = {"input": [x], "weights": [model.constant(weights)], "bias": [model.constant(bias)]}
    y = model.op("conv2d", arguments, (1, 7, 9, 4), kernel=[1, 1], stride=[1, 1])
    y = model.op("add", [model.op("mul", [y, model.constant(bias)]), y])
    model.op("matmul", [y, model.constant(matrix)], (1, 7, 9, 5))
    check(model, (sums(IMAGE, weights) + bias) * (bias + 1.0) @ matrix, x=IMAGE.astype(np.float32))


def test_a_float_average_lands_on_its_ties():
    image = random_bytes(4, 7, 4, 184)
    model, x = start(image)
    model.float2fix(model.op("avgpool", model.fix2float(x), (1, 1, 1, 184), kernel=[4, 7], stride=[1, 1]), 1)
    check(model, dpu_round(image.sum((1, 2), keepdims=True) / 14), x=image)


@pytest.mark.parametrize(("step", "centres"), [([], [(50, 50), (150, 50)]), ([20.0], [(10, 10), (30, 10)])])
def test_prior_boxes_are_repeated_for_each_row(step, centres):
    image = np.zeros((2, 100, 200, 1), np.float32)
    model, x = start(image, None)
    features = model.op("maxpool2d", x, (1, 1, 2, 1), kernel=[100, 100], stride=[100, 100])
    sizes = {"min_sizes": [20.0], "max_sizes": [80.0], "aspect_ratio": [4.0, 1.0, 0.25], "flip": True}
    variance = [0.1, 0.1, 0.2, 0.2]
    model.op(
        "priorbox", [features, x], (1, 2, 32), **sizes, clip=True, variance=variance, step=step, offset=0.5
    )
    corners = [
        [(x - across) / 200, (y - down) / 100, (x + across) / 200, (y + down) / 100]
        for x, y in centres
        for across, down in [(10, 10), (20, 20), (20, 5), (5, 20)]
    ]
    check(model, np.array([[np.ravel(corners).clip(0, 1), variance * 8]] * 2), tolerance=1e-7, x=image)


def test_prior_boxes_that_were_counted_by_channel_are_repaired(tmp_path):
    model, x = start(fix_point=None)
    boxes = model.op("priorbox", [x, x], (1, 2, 9 * 16 * 4), min_sizes=[2.0], clip=False, offset=0.5)
    model.op("concat", [boxes, boxes], (1, 2, 9 * 16 * 8), name="y", axis=2)
    graph, inputs = model.read(tmp_path), {"x": IMAGE.astype(np.float32)}
    with pytest.raises(SetupError, match="stores the shape"):
        run(graph, inputs)
    assert run(repaired(graph), inputs)["y"].shape == (3, 2, 7 * 9 * 8)
