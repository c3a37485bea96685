"""Fixed-point ops in small built files, against NumPy."""

import numpy as np
import pytest

from tests.workers.xmodel import reference
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.checks import IMAGE, check, layer, rectified, start
from tests.workers.xmodel.reference import dpu_round, leaky, random_bytes, sums, windows

EVERY_BYTE = np.arange(-128, 128).astype(np.int8).reshape(1, 16, 16, 1)
ACTIVATIONS = [
    ({"nonlinear": "NONE"}, lambda y: y),
    ({"nonlinear": "RELU"}, lambda y: y.clip(0)),
    ({"nonlinear": "RELU6"}, lambda y: y.clip(0, 96)),
    ({"nonlinear": "LEAKYRELU", "LEAKYRELU_alpha": 26 / 256}, leaky),
    ({"nonlinear": 3}, leaky),
    ({"nonlinear": "PRELU", "prelu_in": 77, "prelu_shift": 8}, lambda y: leaky(y, 77 / 256)),
]


@pytest.mark.parametrize("fix_point", [-3, 4])
@pytest.mark.parametrize(("attributes", "activate"), ACTIVATIONS)
@pytest.mark.parametrize(("shift", "limit"), [(-1, 1), (0, 1), (2, 2), (10, 128)])
def test_a_convolution_activates_and_rounds_once(shift, limit, attributes, activate, fix_point):
    model, x = start(fix_point=fix_point)
    weights, bias = random_bytes(24, 1, 2, 16, limit=limit), random_bytes(24)
    layer(model, x, weights, bias, shift=shift, bias_fix_point=shift + 2, **attributes)
    check(model, dpu_round(activate((sums(IMAGE, weights) + bias / 4) / 2.0**shift)), x=IMAGE)


@pytest.mark.parametrize("nonlinear", ["NONE", "RELU"])
@pytest.mark.parametrize("shift", range(1, 20))
def test_ties_go_up_at_every_level(shift, nonlinear):
    """The biases are every multiple of a half, and the sums step past each by ones."""
    image = np.arange(-2, 3, dtype=np.int8).reshape(1, 1, 5, 1)
    model, x = start(image)
    halves = EVERY_BYTE.ravel()
    layer(model, x, np.ones((256, 1, 1, 1)), halves, shift=shift, bias_fix_point=1, nonlinear=nonlinear)
    expected = dpu_round(image / 2**shift + halves / 2)
    check(model, expected.clip(0) if nonlinear == "RELU" else expected, x=image)


def test_a_leaky_value_just_under_a_tie_stays_under_it():
    """The sum is -1,855,173, and the result -11.5 - 2 ** -21, which float32 would take for -11.5."""
    image = np.array([[[[-29, -98]]]], np.int8)
    model, x = start(image)
    layer(model, x, [[[[127, 1]]]], [-113], shift=14, bias_fix_point=0, nonlinear="LEAKYRELU")
    check(model, np.full((1, 1, 1, 1), -12, np.int8), x=image)


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("op_type", ["conv2d-fix", "depthwise-conv2d-fix"])
@pytest.mark.parametrize(
    "window",
    [{}, {"stride": [2, 3], "pad": [1, 0, 2, 1]}, {"dilation": [2, 1], "pad": [2, 2, 1, 1]}],
)
def test_windows_of_extreme_values(window, op_type, channels, after_relu):
    depthwise = op_type.startswith("depthwise")
    image = np.where(random_bytes(2, 8, 9, channels) < -64, -128, 127).astype(np.int8)
    weights = np.where(random_bytes(1 if depthwise else 16, 3, 2, channels) < 0, -128, 127)
    model, x = start(image)
    layer(model, rectified(model, x) if after_relu else x, weights, shift=11, op_type=op_type, **window)
    expected = sums(image.clip(0) if after_relu else image, weights, depthwise=depthwise, **window)
    check(model, dpu_round(expected / 2**11), x=image)


@pytest.mark.parametrize(("stride", "pad"), [([2, 2], [0, 0, 0, 0]), ([3, 2], [1, 0, 2, 1])])
def test_transposed_convolution(stride, pad):
    model, x = start()
    weights = random_bytes(5, 4, 3, 16)
    layer(model, x, weights, shift=9, op_type="transposed-conv2d-fix", stride=stride, pad=pad)
    check(model, dpu_round(reference.transposed_sums(IMAGE, weights, stride, pad) / 2**9), x=IMAGE)


@pytest.mark.parametrize("op_type", ["conv2d-fix", "transposed-conv2d-fix"])
@pytest.mark.parametrize("half", [2048, 20_000])
def test_sums_beyond_a_floats_precision(half, op_type):
    """The sum climbs far past 2 ** 24, in odd steps, and comes back to nearly nothing."""
    rising = 127 - 2 * (random_bytes(2, 1, 1, half, limit=4) + 4)
    image = np.concatenate([rising, rising], axis=3).astype(np.int8)
    weights = np.concatenate([np.full((8, 1, 1, half), 127), np.full((8, 1, 1, half), -127)], axis=3)
    weights[:, 0, 0, 0] -= np.arange(8) % 2
    model, x = start(image)
    layer(model, x, weights, np.arange(8), shift=1, op_type=op_type)
    check(model, dpu_round((sums(image, weights) + np.arange(8)) / 2), x=image)


def test_hard_sigmoid_alone():
    model, x = start(EVERY_BYTE, 4)
    model.op("hard-sigmoid-fix", x, fix_point=7, hsigmoid_in=4, shift_hsigmoid=11)
    check(model, reference.hard_sigmoid(EVERY_BYTE, 4, 11), x=EVERY_BYTE)


@pytest.mark.parametrize("nonlinear", ["HSIGMOID", "HSWISH"])
def test_fused_hard_activations_round_twice(nonlinear):
    model, x = start(EVERY_BYTE, 4)
    shifts = {"hsigmoid_in": 4, "shift_hsigmoid": 11, "shift_hswish": 6}
    layer(model, x, [[[[3]]]], shift=2, fix_point=5, nonlinear=nonlinear, **shifts)
    first = dpu_round(EVERY_BYTE * 0.75)
    gate = reference.hard_sigmoid(first, 4, 11)
    check(model, gate if nonlinear == "HSIGMOID" else dpu_round(first / 64 * gate), x=EVERY_BYTE)


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize(("attributes", "activate"), ACTIVATIONS[:4])
@pytest.mark.parametrize("fix_points", [(3, 3, 2), (4, 1, 1), (-2, 2, 3), (7, 0, 0), (9, 0, 4)])
def test_every_pair_of_addends(fix_points, attributes, activate, after_relu):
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
def test_products_broadcast(op_type):
    model, x = start(fix_point=3)
    gates = random_bytes(3, 1, 1, 16)
    model.op(op_type, [rectified(model, x), model.input("g", (1, 1, 1, 16), 5)], fix_point=2, type="MUL")
    check(model, dpu_round(IMAGE.clip(0) / 64 * gates), x=IMAGE, g=gates)


@pytest.mark.parametrize("fix_point", [-1, 0, 1])
def test_padding_never_wins_a_max_pool(fix_point):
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
def test_an_average_pool_multiplies_as_a_dpu_does(kernel, factor):
    model, x = start()
    model.pool(x, "AVG", kernel, pad=[1, 1, 1, 0], fix_point=1)
    check(model, dpu_round(windows(IMAGE, kernel, pad=(1, 1, 1, 0)).sum(axis=(3, 4)) * factor * 2), x=IMAGE)


@pytest.mark.parametrize("axis", [1, -1])
def test_concat_rescales_parts_of_any_form(axis):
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
def test_nearest_upsampling(attributes, picks):
    image = random_bytes(2, 3, 3, 4)
    model, x = start(image)
    model.op(
        "upsample-fix", rectified(model, x), (1, len(picks), len(picks), 4), 0, mode="NEAREST", **attributes
    )
    check(model, image.clip(0)[:, picks][:, :, picks], x=image)


def test_bilinear_resizing():
    image = np.array([[0, 4], [8, 12]], np.float32).reshape(1, 2, 2, 1)
    model, x = start(image, None)
    model.op("resize", x, (1, 4, 4, 1), mode="BILINEAR", half_pixel_centers=True)
    check(model, np.add.outer([0.0, 2, 6, 8], [0, 1, 3, 4]).reshape(1, 4, 4, 1), x=image)


def test_depth_to_space():
    model, x = start()
    model.op("tile-fix", x, (1, 14, 18, 4), 0, reverse=True, stride=2)
    expected = np.empty((3, 14, 18, 4), np.int8)
    for block, (down, across) in enumerate(np.ndindex(2, 2)):
        expected[:, down::2, across::2] = IMAGE[..., 4 * block : 4 * block + 4]
    check(model, expected, x=IMAGE)
