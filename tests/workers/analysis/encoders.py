"""The pieces of a text encoder, in the forms that exporters write them."""

import numpy as np
from onnx import numpy_helper

from tests.workers.analysis.graphs import BOOL, FLOAT, INT64

HIDDEN, HEADS = 4, 2
LOWEST = float(np.finfo(np.float32).min)


def text_inputs(g):
    """Returns the embedded tokens. The mask is the input "mask"."""
    ids = g.input("ids", ["batch", "length"], INT64)
    g.input("mask", ["batch", "length"], INT64)
    positions = g.Slice(np.arange(16)[None], [0], g.size(ids, 1), [1])
    return g.Add(g.Gather(g.weights(3, HIDDEN), ids), g.Gather(g.weights(16, HIDDEN), positions))


def unsqueezed_mask(g):
    return g.Cast(g.Unsqueeze("mask", [1, 2]), to=BOOL)


def _grid(g):
    return g.Unsqueeze(g.positions("mask", 0), [1, 2, 3]), g.Unsqueeze(g.positions("mask", 1), [0, 1, 2])


def flat_lookup_mask(g):
    """As TorchScript exports `mask[rows, keys]`."""
    rows, keys = _grid(g)
    indices = g.Add(keys, g.Mul(rows, g.size("mask", 1)))
    found = g.Gather(g.Flatten(g.Cast("mask", to=BOOL), axis=2), indices)
    return g.Reshape(g.Reshape(found, [-1]), g.Shape(indices))


def coordinate_lookup_mask(g):
    """As dynamo exports `mask[rows, keys]`."""
    grid = _grid(g)
    shape = g.Shape(g.Max(*grid))
    indices = g.Concat(*(g.Unsqueeze(g.Expand(part, shape), [-1]) for part in grid), axis=-1)
    return g.GatherND(g.Cast("mask", to=BOOL), indices)


def compared_past(g):
    positions = g.positions("mask", 1)
    return g.LessOrEqual(g.Unsqueeze(positions, [0]), g.Unsqueeze(positions, [1]))


def triangular_past(g, upper=0):
    length = g.size("mask", 1)
    ones = g.ConstantOfShape(g.sizes(length, length), value=numpy_helper.from_array(np.ones(1, np.float32)))
    return g.Cast(g.Trilu(ones, upper=upper), to=BOOL)


def additive(g, visible, bias=-1e4):
    return lambda scores: g.Add(scores, g.Mul(g.Sub(1.0, g.Cast(visible, to=FLOAT)), bias))


def selected(g, visible, bias=LOWEST):
    return lambda scores: g.Where(visible, scores, bias)


def attention(g, x, hide=lambda scores: scores, name=None):
    """Merges the heads with the rows, and splits them out again. `name` is the Softmax's."""
    rows, length = g.size(x, 0), g.size(x, 1)

    def heads():
        projected = g.Reshape(g.MatMul(x, g.weights(HIDDEN, HIDDEN)), g.sizes(rows, length, HEADS, -1))
        return g.Transpose(projected, perm=[0, 2, 1, 3])

    scores = g.MatMul(heads(), g.Transpose(heads(), perm=[0, 1, 3, 2]))
    weights = g.Softmax(g.Reshape(hide(scores), g.sizes(-1, length, length)), name=name)
    context = g.MatMul(weights, g.Reshape(heads(), g.sizes(g.Mul(rows, HEADS), length, -1)))
    context = g.Transpose(g.Reshape(context, g.sizes(rows, HEADS, length, -1)), perm=[0, 2, 1, 3])
    return g.LayerNormalization(g.Add(x, g.Reshape(context, [0, 0, HIDDEN])), g.weights(HIDDEN))


def mean_pooled(g, x):
    weights = g.Expand(g.Unsqueeze(g.Cast("mask", to=FLOAT), [2]), g.Shape(x))
    count = g.Clip(g.ReduceSum(weights, [1], keepdims=0), 1e-9, -LOWEST)
    return g.Div(g.ReduceSum(g.Mul(x, weights), [1], keepdims=0), count)


def normalised(g, x):
    return g.Div(x, g.Clip(g.ReduceL2(x, [-1]), 1e-12))
