"""Small built files, against NumPy."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batchline_protos.errors import SetupError
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.onnx.analysis import batching_verdict, cost_follows_shape
from batchline_workers.xmodel.graph import INPUT_TYPES
from batchline_workers.xmodel.lowering import has_free_batch, integer_path, is_built_in, lower, self_test
from tests.workers.xmodel import reference
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.reference import dpu_round, leaky, random_bytes, run, sums, windows

IMAGE = random_bytes(3, 7, 9, 16)
EVERY_BYTE = np.arange(-128, 128).astype(np.int8).reshape(1, 16, 16, 1)
ACTIVATIONS = [
    ({"nonlinear": "NONE"}, lambda y: y),
    ({"nonlinear": "RELU"}, lambda y: y.clip(0)),
    ({"nonlinear": "RELU6"}, lambda y: y.clip(0, 96)),
    ({"nonlinear": "LEAKYRELU", "LEAKYRELU_alpha": 26 / 256}, leaky),
    ({"nonlinear": 3}, leaky),
    ({"nonlinear": "PRELU", "prelu_in": 77, "prelu_shift": 8}, lambda y: leaky(y, 77 / 256)),
]


def computed(graph):
    return [op for op in graph.ops if op.type not in INPUT_TYPES]


@pytest.fixture
def check(tmp_path):
    """Asserts that both paths give the model's one output, and that its rows may be batched."""

    def check(model, expected, tolerance=0, **inputs):
        graph = model.read(tmp_path)
        specs = [
            TensorSpec(op.output.name, op.output.datatype, ["rows", *op.output.shape[1:]])
            for op in graph.inputs
        ]
        for integer in (True, False):
            (output,) = run(graph, inputs, integer=integer).values()
            assert output.dtype == (np.int8 if expected.dtype == np.int8 else np.float32)
            assert output.shape == expected.shape
            np.testing.assert_allclose(output, expected, rtol=0, atol=tolerance)
            lowered = lower(graph, computed(graph), integer=integer)
            verdict = batching_verdict(lowered, Signature(tuple(specs), ()))
            assert verdict.independent, verdict.reason
            assert cost_follows_shape(lowered)

    return check


def start(image=IMAGE, fix_point=0, **options):
    model = Builder(**options)
    return model, model.input("x", (1, *image.shape[1:]), fix_point)


def layer(model, source, weights, bias=None, *, shift, **attributes):
    """A convolution that divides by 2 ** shift. Its bias is in units of the sums, unless told otherwise."""
    attributes = {"bias_fix_point": shift, "fix_point": source.fix_point} | attributes
    attributes["bias_fix_point"] += source.fix_point
    return model.conv(source, weights, bias, weights_fix_point=shift, **attributes)


def rectified(model, source):
    """max(source, 0), by way of a convolution, whose result is held as bytes where it can be."""
    channels = source.shape[3]
    return layer(model, source, 2 * np.eye(channels).reshape(-1, 1, 1, channels), shift=1, nonlinear="RELU")


@pytest.mark.parametrize("fix_point", [-3, 4])
@pytest.mark.parametrize(("attributes", "activate"), ACTIVATIONS)
@pytest.mark.parametrize(("shift", "limit"), [(-1, 1), (0, 1), (2, 2), (10, 128)])
def test_a_convolution_activates_and_rounds_once(check, shift, limit, attributes, activate, fix_point):
    model, x = start(fix_point=fix_point)
    weights, bias = random_bytes(24, 1, 2, 16, limit=limit), random_bytes(24)
    layer(model, x, weights, bias, shift=shift, bias_fix_point=shift + 2, **attributes)
    check(model, dpu_round(activate((sums(IMAGE, weights) + bias / 4) / 2.0**shift)), x=IMAGE)


@pytest.mark.parametrize("nonlinear", ["NONE", "RELU"])
@pytest.mark.parametrize("shift", range(1, 20))
def test_ties_go_up_at_every_level(check, shift, nonlinear):
    """The biases are every multiple of a half, and the sums step past each by ones."""
    image = np.arange(-2, 3, dtype=np.int8).reshape(1, 1, 5, 1)
    model, x = start(image)
    halves = EVERY_BYTE.ravel()
    layer(model, x, np.ones((256, 1, 1, 1)), halves, shift=shift, bias_fix_point=1, nonlinear=nonlinear)
    expected = dpu_round(image / 2**shift + halves / 2)
    check(model, expected.clip(0) if nonlinear == "RELU" else expected, x=image)


def test_a_leaky_value_just_under_a_tie_stays_under_it(check):
    """Odd multiples of 64, times the slope, are ties. The sums move off them by less than float32 sees."""
    image = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1)
    weights, bias = random_bytes(128, 1, 1, 1, limit=2), np.arange(-128, 0)
    model, x = start(image)
    layer(model, x, weights, bias, shift=20, bias_fix_point=-6, nonlinear="LEAKYRELU")
    check(model, dpu_round(leaky(sums(image, weights) / 2**20 + bias * 64)), x=image)


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("op_type", ["conv2d-fix", "depthwise-conv2d-fix"])
@pytest.mark.parametrize(
    "window",
    [{}, {"stride": [2, 3], "pad": [1, 0, 2, 1]}, {"dilation": [2, 1], "pad": [2, 2, 1, 1]}],
)
def test_windows_of_extreme_values(check, window, op_type, channels, after_relu):
    depthwise = op_type.startswith("depthwise")
    image = np.where(random_bytes(2, 8, 9, channels) < -64, -128, 127).astype(np.int8)
    weights = np.where(random_bytes(1 if depthwise else 16, 3, 2, channels) < 0, -128, 127)
    model, x = start(image)
    layer(model, rectified(model, x) if after_relu else x, weights, shift=11, op_type=op_type, **window)
    expected = sums(image.clip(0) if after_relu else image, weights, depthwise=depthwise, **window)
    check(model, dpu_round(expected / 2**11), x=image)


@pytest.mark.parametrize(("stride", "pad"), [([2, 2], [0, 0, 0, 0]), ([3, 2], [1, 0, 2, 1])])
def test_transposed_convolution(check, stride, pad):
    model, x = start()
    weights = random_bytes(5, 4, 3, 16)
    layer(model, x, weights, shift=9, op_type="transposed-conv2d-fix", stride=stride, pad=pad)
    check(model, dpu_round(reference.transposed_sums(IMAGE, weights, stride, pad) / 2**9), x=IMAGE)


@pytest.mark.parametrize("op_type", ["conv2d-fix", "transposed-conv2d-fix"])
@pytest.mark.parametrize("half", [2048, 20_000])
def test_sums_beyond_a_floats_precision(check, half, op_type):
    """The sum climbs far past 2 ** 24, in odd steps, and comes back to nearly nothing."""
    rising = 127 - 2 * (random_bytes(2, 1, 1, half, limit=4) + 4)
    image = np.concatenate([rising, rising], axis=3).astype(np.int8)
    weights = np.concatenate([np.full((8, 1, 1, half), 127), np.full((8, 1, 1, half), -127)], axis=3)
    weights[:, 0, 0, 0] -= np.arange(8) % 2
    model, x = start(image)
    layer(model, x, weights, np.arange(8), shift=1, op_type=op_type)
    check(model, dpu_round((sums(image, weights) + np.arange(8)) / 2), x=image)


def test_hard_sigmoid_alone(check):
    model, x = start(EVERY_BYTE, 4)
    model.op("hard-sigmoid-fix", x, fix_point=7, hsigmoid_in=4, shift_hsigmoid=11)
    check(model, reference.hard_sigmoid(EVERY_BYTE, 4, 11), x=EVERY_BYTE)


@pytest.mark.parametrize("nonlinear", ["HSIGMOID", "HSWISH"])
def test_fused_hard_activations_round_twice(check, nonlinear):
    model, x = start(EVERY_BYTE, 4)
    shifts = {"hsigmoid_in": 4, "shift_hsigmoid": 11, "shift_hswish": 6}
    layer(model, x, [[[[3]]]], shift=2, fix_point=5, nonlinear=nonlinear, **shifts)
    first = dpu_round(EVERY_BYTE * 0.75)
    gate = reference.hard_sigmoid(first, 4, 11)
    check(model, gate if nonlinear == "HSIGMOID" else dpu_round(first / 64 * gate), x=EVERY_BYTE)


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize(("attributes", "activate"), ACTIVATIONS[:4])
@pytest.mark.parametrize("fix_points", [(3, 3, 2), (4, 1, 1), (-2, 2, 3), (7, 0, 0), (9, 0, 4)])
def test_every_pair_of_addends(check, fix_points, attributes, activate, after_relu):
    first, second, result = fix_points
    a, b = (each.astype(np.int8) for each in np.indices((1, 256, 256, 1))[1:3] - 128)
    model = Builder()
    terms = [model.input("a", a.shape, first), model.input("b", b.shape, second)]
    terms = [rectified(model, term) for term in terms] if after_relu else terms
    model.op("eltwise-fix", terms, fix_point=result, type="ADD", **attributes)
    left, right = (each.clip(0) if after_relu else each for each in (a, b))
    kept = np.floor(left * 2.0 ** (second + 7 - first)) / 2.0 ** (second + 7)
    check(model, dpu_round(activate((kept + right / 2.0**second) * 2.0**result)), a=a, b=b)


@pytest.mark.parametrize("op_type", ["eltwise-fix", "depthwise-fix"])
def test_products_broadcast(check, op_type):
    model, x = start(fix_point=3)
    gates = random_bytes(3, 1, 1, 16)
    model.op(op_type, [rectified(model, x), model.input("g", (1, 1, 1, 16), 5)], fix_point=2, type="MUL")
    check(model, dpu_round(IMAGE.clip(0) / 64 * gates), x=IMAGE, g=gates)


@pytest.mark.parametrize("fix_point", [-1, 0, 1])
def test_padding_never_wins_a_max_pool(check, fix_point):
    image = -np.abs(IMAGE)
    model, x = start()
    model.pool(x, "MAX", [3, 2], stride=[2, 2], pad=[1, 1, 0, 1], fix_point=fix_point).attributes["pad"][
        3
    ] = 0
    largest = windows(image, (3, 2), (2, 2), (1, 1, 0, 1), fill=-999).max(axis=(3, 4))
    check(model, dpu_round(largest * 2.0**fix_point), x=image)


@pytest.mark.parametrize(
    ("kernel", "factor"), [([2, 2], 1 / 4), ([3, 3], 7 / 64), ([7, 7], 21 / 1024), ([4, 7], 73 / 2048)]
)
def test_an_average_pool_multiplies_as_a_dpu_does(check, kernel, factor):
    model, x = start()
    model.pool(x, "AVG", kernel, pad=[1, 1, 1, 0], fix_point=1)
    check(model, dpu_round(windows(IMAGE, kernel, pad=(1, 1, 1, 0)).sum(axis=(3, 4)) * factor * 2), x=IMAGE)


@pytest.mark.parametrize("axis", [1, -1])
def test_concat_rescales_parts_of_any_form(check, axis):
    model, x = start(fix_point=2)
    other = model.input("other", x.shape, 3)
    parts = [rectified(model, x), x, other, model.constant(IMAGE[:1], 1)]
    shape = np.concatenate([IMAGE[:1]] * 4, axis).shape
    model.op("concat-fix", parts, shape, fix_point=2, axis=axis)
    expected = [IMAGE.clip(0), IMAGE, dpu_round(IMAGE / 2), dpu_round(IMAGE[[0, 0, 0]] * 2.0)]
    check(model, np.concatenate(expected, axis), x=IMAGE, other=IMAGE)


@pytest.mark.parametrize(
    ("attributes", "picks"),
    [
        ({}, [0, 0, 1, 1, 2, 2]),
        ({}, [0, 0, 1, 2]),
        ({"half_pixel_centers": True}, [0, 1, 1, 2]),
        ({"align_corners": True}, [0, 1, 1, 2, 2]),
    ],
)
def test_nearest_upsampling(check, attributes, picks):
    image = random_bytes(2, 3, 3, 4)
    model, x = start(image)
    model.op(
        "upsample-fix", rectified(model, x), (1, len(picks), len(picks), 4), 0, mode="NEAREST", **attributes
    )
    check(model, image.clip(0)[:, picks][:, :, picks], x=image)


def test_bilinear_resizing(check):
    image = np.array([[0, 4], [8, 12]], np.float32).reshape(1, 2, 2, 1)
    model, x = start(image, None)
    model.op("resize", x, (1, 4, 4, 1), mode="BILINEAR", half_pixel_centers=True)
    check(model, np.add.outer([0.0, 2, 6, 8], [0, 1, 3, 4]).reshape(1, 4, 4, 1), x=image)


def test_depth_to_space(check):
    model, x = start()
    model.op("tile-fix", x, (1, 14, 18, 4), 0, reverse=True, stride=2)
    expected = np.empty((3, 14, 18, 4), np.int8)
    for block, (down, across) in enumerate(np.ndindex(2, 2)):
        expected[:, down::2, across::2] = IMAGE[..., 4 * block : 4 * block + 4]
    check(model, expected, x=IMAGE)


@pytest.mark.parametrize(
    ("mode", "ties"), [("DPU_ROUND", [3, -2, 0]), ("STD_ROUND", [3, -3, -1]), ("PY3_ROUND", [2, -2, 0])]
)
def test_floats_are_rounded_by_the_ops_mode(check, mode, ties):
    under_half = np.nextafter(np.float32(0.5), np.float32(0))
    values = np.array([[2.5, -2.5, -0.5, under_half, -under_half, 127.5, -np.inf]], np.float32) * 4
    model, x = start(values, None)
    model.float2fix(x, -2, round_mode=mode)
    check(model, np.array([[*ties, 0, 0, 127, -128]], np.int8), x=values)


def test_a_quantized_only_network(check, tmp_path):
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
def test_float_operators_after_a_convolution(check, op_type, attributes, function):
    model, x = start(fix_point=4)
    copied = layer(model, x, np.full((1, 1, 1, 16), 2), shift=1, op_type="depthwise-conv2d-fix")
    expected = function(IMAGE / 16)
    model.op(op_type, model.fix2float(copied), (1, *expected.shape[1:]), **attributes)
    check(model, expected, tolerance=1e-6, x=IMAGE)


def test_float_layers_that_no_fix_follows(check):
    model, x = start(fix_point=None, compiled=False)
    weights, bias, matrix = random_bytes(4, 1, 1, 16, limit=4), random_bytes(4), random_bytes(4, 5, limit=4)
    arguments = {"input": [x], "weights": [model.constant(weights)], "bias": [model.constant(bias)]}
    y = model.op("conv2d", arguments, (1, 7, 9, 4), kernel=[1, 1], stride=[1, 1])
    y = model.op("add", [model.op("mul", [y, model.constant(bias)]), y])
    model.op("matmul", [y, model.constant(matrix)], (1, 7, 9, 5))
    check(model, (sums(IMAGE, weights) + bias) * (bias + 1.0) @ matrix, x=IMAGE.astype(np.float32))


def test_a_float_average_lands_on_its_ties(check):
    image = random_bytes(4, 7, 4, 184)
    model, x = start(image)
    model.float2fix(model.op("avgpool", model.fix2float(x), (1, 1, 1, 184), kernel=[4, 7], stride=[1, 1]), 1)
    check(model, dpu_round(image.sum((1, 2), keepdims=True) / 14), x=image)


@pytest.mark.parametrize(("step", "centres"), [([], [(50, 50), (150, 50)]), ([20.0], [(10, 10), (30, 10)])])
def test_prior_boxes_are_repeated_for_each_row(check, step, centres):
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
        graph = model.read(tmp_path)
        outputs = run(graph, reference.random_inputs(graph, computed(graph)))
    except SetupError:
        return
    assert {name: each.shape for name, each in outputs.items()} == {
        op.output.name: op.output.shape for op in graph.outputs
    }


def test_the_file_that_is_damaged_above_is_sound(tmp_path):
    outputs = run(one_of_everything().read(tmp_path), {"x": random_bytes(2, 4, 4, 4)})
    assert sorted(each.shape for each in outputs.values()) == [(2, 2, 144), (2, 3)]
