import onnx
import pytest

from batchline_workers.onnx.analysis import cost_follows_shape
from tests.workers.analysis.graphs import INT64, Graph, runner


def given(g, count):
    return g.input("given", [count], INT64)


BY_SHAPE = {
    "dense": lambda g, x: g.Relu(g.MatMul(x, g.weights(4, 2))),
    "rows mixed": lambda g, x: g.Softmax(x, axis=0),
    "lookup": lambda g, x: g.Gather(x, given(g, 2)),
    "integer remainder": lambda g, x: g.Mod(given(g, 2), 3),
    "sized by a shape": lambda g, x: g.Expand(1.0, g.Shape(x)),
}
BY_VALUE = {
    "expand": lambda g, x: g.Expand(x, given(g, 3)),
    "tile": lambda g, x: g.Tile(x, given(g, 2)),
    "pad": lambda g, x: g.Pad(x, given(g, 4)),
    "fill": lambda g, x: g.ConstantOfShape(g.Add(g.Shape(x), given(g, 2))),
    "range": lambda g, x: g.Range(0.0, g.ReduceMax(x, keepdims=0), 1.0),
    "resize": lambda g, x: g.Resize(g.Unsqueeze(x, [1, 2]), "", "", given(g, 4)),
    "floating-point remainder": lambda g, x: g.Mod(x, 3.0, fmod=1),
    "top k": lambda g, x: g.TopK(x, [2], outputs=2),
    "non-zero": lambda g, x: g.NonZero(x),
    "optional input": lambda g, x: g.Tile(x, g.input(g.constant([1, 1]), [2], INT64)),
    "strings in": lambda g, x: g.Identity(g.input("text", [1], onnx.TensorProto.STRING)),
    "strings made": lambda g, x: g.Cast(x, to=onnx.TensorProto.STRING),
    "strings stored": lambda g, x: g.Gather(["a", "b"], given(g, 1)),
    "unknown rank": lambda g, x: g.Add(x, g.input("other", None)),
    "unknown operator": lambda g, x: g.Det(x),
}


@pytest.mark.parametrize("case", [*BY_SHAPE, *BY_VALUE])
def test_cost_follows_shape_unless_values_set_the_work(case):
    g = Graph()
    model = g.model((BY_SHAPE | BY_VALUE)[case](g, g.input("x", ["batch", 4])))
    runner(model)
    assert cost_follows_shape(model) == (case in BY_SHAPE)
