"""Damages built xmodels: a few fields at a time, which gets past the parser, or a few bytes."""

import numpy as np
from hypothesis import strategies as st

from batchline_workers.xmodel.lowering.operators import RULES
from tests.workers.xmodel import networks
from tests.workers.xmodel.builder import Builder

_INTEGERS = st.sampled_from(
    [0, 1, 2, 3, -1, -2, 7, 63, -63, 64, 127, 200, -200, 4096, 65535, 2**31 - 1, -(2**31)]
)
_FLOATS = st.sampled_from([0.0, 0.5, -1.0, 1e-38, 3e38, float("inf"), float("nan")])
_WORDS = st.sampled_from(
    ["", "two\nlines", "MAX", "AVG", "MUL", "SAME", "RELU", "LEAKYRELU", "HSWISH", "BILINEAR", "DPU", "CPU"]
)
_VALUES = st.one_of(
    _INTEGERS,
    _FLOATS,
    _WORDS,
    st.sampled_from([True, False, 2**63, b"", b"\xff" * 4, {"REG_0": b"\1"}, {"run": "x"}, {"a": 1}]),
    *(st.lists(each, max_size=4) for each in (_INTEGERS, _FLOATS, _WORDS)),
)
_SIZES = st.sampled_from([0, 1, 2, 3, 4, 6, 8, 4096, 65536, 2**31 - 1])
_ATTRIBUTES = st.sampled_from(
    ["axis", "dilation", "fix_point", "global", "kernel", "nonlinear", "pad_mode", "stride", "transpose_a"]
)
_TYPES = st.sampled_from([*sorted(RULES), "data", "data-fix", "const", "const-fix", "stack", "Custom"])


def _fixed():
    model, ones = Builder(), np.ones((4, 3, 3, 3))
    x = model.input("x", (1, 4, 4, 3), fix_point=4)
    with model.dpu():
        a = model.conv(model.upload(x), ones, np.ones(4), fix_point=3, pad=[1] * 4, nonlinear="RELU")
        b = model.conv(a, np.ones((1, 1, 1, 4)), fix_point=3, op_type="depthwise-conv2d-fix")
        c = model.op("eltwise-fix", [a, b], fix_point=2, type="ADD")
        d = model.pool(model.pool(c, "MAX", [2, 2], fix_point=2), "AVG", [2, 2], fix_point=2)
        e = model.op("tile-fix", d, (1, 4, 4, 1), fix_point=2, reverse=True, stride=2)
        f = model.op("upsample-fix", d, (1, 4, 4, 4), fix_point=2, mode="NEAREST")
        g = model.op("concat-fix", [e, f], (1, 4, 4, 5), fix_point=2, axis=3)
        h = model.conv(g, np.ones((2, 2, 2, 5)), fix_point=1, op_type="transposed-conv2d-fix")
        y = model.download(h)
    model.fix2float(y, name="y")
    return model


def _floating():
    model = Builder(compiled=False)
    x = model.fix(model.input("x", (1, 4, 4, 3)), 4)
    window = {"kernel": [2, 2], "stride": [2, 2]}
    weights, bias = (model.fix(model.constant(np.ones(shape)), 5) for shape in ((2, 2, 2, 3), (2,)))
    a = model.op("conv2d", {"input": [x], "weights": [weights], "bias": [bias]}, (1, 2, 2, 2), **window)
    b = model.op("resize", model.fix(model.op("relu", a), 3), (1, 4, 4, 2), mode="BILINEAR")
    pools = [model.op(kind, b, (1, 2, 2, 2), **window) for kind in ("maxpool2d", "avgpool2d")]
    c = model.op("leaky-relu", model.op("add", pools), alpha=0.1)
    d = model.op("transpose", c, order=[0, 3, 1, 2])
    e = model.op("reshape", model.op("reduction_mean", d, (1, 2, 2), axis=[1]), (1, 4))
    matrix = model.op("stack", [model.constant(np.ones(3))] * 4, (4, 3), axis=0)
    model.op("softmax", model.op("matmul", [e, matrix], (1, 3)), name="y", axis=-1)
    boxes = model.op("priorbox", [a, x], (1, 2, 16), min_sizes=[1.0], offset=0.5, clip=True, flip=True)
    model.op("concat", [boxes, boxes], (1, 2, 32), name="boxes", axis=2)
    return model


ORIGINALS = [networks.copying, _fixed, _floating]


@st.composite
def changed_fields(draw):
    model = draw(st.sampled_from(ORIGINALS))()
    for _ in range(draw(st.integers(1, 3))):
        _change(draw, model, model.nodes[draw(st.integers(0, len(model.nodes) - 1))])
    return model.serialize()


def _change(draw, model, node):
    others = st.integers(0, len(model.nodes) - 1).map(model.nodes.__getitem__)
    match draw(st.integers(0, 9)):
        case 0 | 1:
            _change_attribute(draw, node.attributes)
        case 2:
            _change_attribute(draw, node.tensor_attributes)
        case 3:
            section = model.sections[draw(st.integers(0, len(model.sections) - 1))]
            _change_attribute(draw, section.attributes)
            section.nodes.append(node)
        case 4:
            node.shape = tuple(draw(st.lists(_SIZES, max_size=5)))
        case 5:
            # Shapes that still agree with each other get further.
            old, new = draw(st.integers(1, 5)), draw(_SIZES)
            for each in model.nodes:
                each.shape = tuple(new if size == old else size for size in each.shape)
        case 6:
            node.type = draw(_TYPES)
        case 7:
            role = draw(st.sampled_from(["input", "input", "weights", "bias"]))
            node.arguments[role] = draw(st.lists(others, max_size=3))
        case 8:
            node.type_code_and_width = draw(st.sampled_from([(2, 8), (4, 32), (0, 32), (0, 0), (2, 4)]))
        case 9:
            node.name = draw(_WORDS | st.sampled_from(["t0", "rows", "a\0b"]))


def _change_attribute(draw, attributes):
    name = draw(st.sampled_from(list(attributes)) | _ATTRIBUTES if attributes else _ATTRIBUTES)
    if draw(st.integers(0, 5)):
        attributes[name] = draw(_VALUES)
    else:
        attributes.pop(name, None)


def changed_bytes():
    return st.sampled_from(ORIGINALS).flatmap(lambda build: damaged(build().serialize()))


@st.composite
def damaged(draw, content):
    changed = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content) - 1))
        piece = draw(st.binary(min_size=1, max_size=1) | st.sampled_from([b"\0\0", b"\xff" * 4]))
        changed[start : start + len(piece)] = piece
    return bytes(changed)
