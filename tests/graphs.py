"""Small ONNX models, written in ONNX's own text form."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from batchline_protos.datatypes import DTYPES

HEADER = '<ir_version: 10, opset_import: ["": 21]>'

ECHO = """echo (float[rows, width] x) => (float[rows, width] y, float[rows, width] y2) {
    y = Identity(x)
    y2 = Add(x, x)
}"""
SUM0 = """sum0 (float[rows, 2] x) => (float[1, 2] y) <int64[1] axes = {0}> { y = ReduceSum(x, axes) }"""
PAIR = "pair (float[rows, 2] a, float[rows, 2] b) => (float[rows, 2] y) { y = Sub(a, b) }"
FIXED = "fixed (float[4, 3] x) => (float[4, 3] y) { y = Neg(x) }"
IMAGE = """image (float[rows, 3, 640, 640] x) => (float[rows, 3, 640, 640] y) { y = Identity(x) }"""
LOOKUP = """lookup (int64[rows] ids) => (float[rows] y) <float[4] table = {10, 11, 12, 13}> {
    y = Gather(table, ids)
}"""
BOXES = """boxes (float[rows, width] x) => (float[found, 1] y) <float zero = {0}, int64[1] flat = {-1},
                                                                int64[1] last = {1}> {
    values = Reshape(x, flat)
    positive = Greater(values, zero)
    kept = Compress(values, positive)
    y = Unsqueeze(kept, last)
}"""


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def save(folder, model, name=None):
    model = parse(model) if isinstance(model, str) else model
    path = folder / f"{name or model.graph.name}.onnx"
    onnx.save(model, path)
    return path


def build(name, nodes, inputs, outputs, weights=None):
    initializers = [numpy_helper.from_array(array, key) for key, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, name, inputs, outputs, initializers)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def identity(datatype):
    """Named after its datatype, and takes any shape of rank 2."""
    element = helper.np_dtype_to_tensor_dtype(DTYPES[datatype])
    x, y = (helper.make_tensor_value_info(name, element, ["rows", "width"]) for name in "xy")
    return build(datatype, [helper.make_node("Identity", ["x"], ["y"])], [x], [y])


def linear(weights):
    x, y = (
        helper.make_tensor_value_info(name, 1, ["rows", size])
        for name, size in zip("xy", weights.shape, strict=True)
    )
    return build("linear", [helper.make_node("MatMul", ["x", "w"], ["y"])], [x], [y], {"w": weights})


def extremes(datatype):
    """A [2, n] tensor of the values that are hardest to carry exactly."""
    dtype = DTYPES[datatype]
    if datatype == "BYTES":
        values = [b"", b"plain", "h\u00e9llo \U0001f600".encode(), b'nul\0l"\n\0']
    elif datatype == "BOOL":
        values = [True, False, False, True]
    elif dtype.kind in "iu":
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 1]
    else:
        info = ml_dtypes.finfo(dtype)
        values = [info.max, info.min, info.smallest_subnormal, -0.0, 0.1, np.nan, np.inf, -np.inf]
    return np.array(values, dtype).reshape(2, -1)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.hasobject:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()
