"""Small models that QNN's emulator takes whole once their shapes are fixed."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from tests import graphs

VOCABULARY, POSITIONS, WIDTH = 50, 200, 8


def dense(seed=0, rows="rows"):
    """Two outputs, each a function of one row of x."""
    weights = np.random.default_rng(seed).normal(size=(4, 4)).astype(np.float32)
    x, y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 4]) for name in "xyz")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"]), helper.make_node("Relu", ["y"], ["z"])]
    return graphs.build("dense", nodes, [x], [y, z], {"w": weights})


def attention():
    """Embeds tokens and their positions, and lets them attend to those that the mask keeps."""
    model = graphs.parse("""attention (int64[rows, length] ids, int64[rows, length] mask)
        => (float[rows, length, 8] y) <int64[1] zero = {0}, int64[1] one = {1}, float unit = {1},
                                       float far = {-10000}> {
        words = Gather(vocabulary, ids)
        length = Shape<start = 1>(ids)
        places = Slice(positions, zero, length)
        x = Add(words, places)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, keys)
        wide = Unsqueeze(mask, one)
        kept = Cast<to = 1>(wide)
        hidden = Sub(unit, kept)
        penalty = Mul(hidden, far)
        masked = Add(scores, penalty)
        weights = Softmax(masked)
        y = MatMul(weights, x)
    }""")
    rng = np.random.default_rng(0)
    for name, size in {"vocabulary": VOCABULARY, "positions": POSITIONS}.items():
        values = rng.normal(0, 0.4, (size, WIDTH)).astype(np.float32)
        model.graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, values.shape, values))
    return model


def text(length, rows=1):
    ids = np.random.default_rng(length).integers(0, VOCABULARY, (rows, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def assert_near(actual, model, inputs, output="y"):
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run([output], inputs)
    assert np.shape(actual) == expected.shape
    assert np.abs(actual - expected).max() <= 2e-2 * np.abs(expected).max()
