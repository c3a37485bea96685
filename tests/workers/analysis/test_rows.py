import numpy as np
import onnx
import pytest
from onnx import helper

from batchline_workers.onnx.analysis import batching_verdict, cost_follows_shape
from tests.workers.analysis.graphs import (
    BOOL,
    CULPRIT,
    END,
    FLOAT,
    INT64,
    Graph,
    batching_changes_nothing,
    runner,
    signature_of,
    verdict_of,
)

MICROSOFT = "com.microsoft"


def build(make, rows="batch", opset=18):
    graph = Graph(opset)
    return graph.model(make(graph, graph.input("x", [rows, 3, 4])))


def branch(op_type, operand, **attributes):
    node = helper.make_node(op_type, [operand], [op_type], op_type, **attributes)
    return helper.make_graph([node], op_type, [], [helper.make_tensor_value_info(op_type, FLOAT, None)])


def choice(g, x, condition, name=None):
    return g.If(condition, then_branch=branch("Relu", x), else_branch=branch("Softmax", x, axis=0), name=name)


def quantized(g, x):
    return g.QuantizeLinear(x, 0.1, np.uint8(128)), 0.1, np.uint8(128)


def quantized_weights(*shape):
    return np.arange(np.prod(shape), dtype=np.uint8).reshape(shape), 0.1, np.uint8(3)


def quantized_softmax(g, x, **options):
    return g.QLinearSoftmax(*quantized(g, x), 1 / 256, np.uint8(0), opset=13, domain=MICROSOFT, **options)


def quantized_concat(g, x, **options):
    return g.QLinearConcat(0.2, np.uint8(128), *quantized(g, x) * 2, domain=MICROSOFT, **options)


def image(g, x):
    return g.Reshape(x, [0, 1, 3, 4])


def batch_first_recurrent(op_type, gates):
    def make(g, x):
        state = g.Expand(g.weights(1, 1, 2), g.sizes(1, g.size(x, 0), 2))
        weights = g.weights(1, 2 * gates, 4), g.weights(1, 2 * gates, 2)
        layer = getattr(g, op_type)
        _, last = layer(g.Transpose(x, perm=[1, 0, 2]), *weights, "", "", state, hidden_size=2, outputs=2)
        return g.Squeeze(last, [0])

    return make


SAFE = {
    "dense": lambda g, x: g.Relu(g.Gemm(g.Flatten(x), g.weights(5, 12), g.weights(5), transB=1)),
    "rows on the right": lambda g, x: g.Transpose(g.Gemm(g.weights(5, 12), g.Flatten(x), transB=1)),
    "rows merged and split": lambda g, x: g.Reshape(g.Softmax(g.Reshape(x, [-1, 4])), [-1, 12]),
    "rows merged inside": lambda g, x: g.Transpose(g.Reshape(g.Reshape(g.Transpose(x), [4, -1]), [12, -1])),
    "computed shape": lambda g, x: g.Reshape(x, g.sizes(g.size(x, 0), g.Div(g.size(x, 2), 2), -1)),
    "class token": lambda g, x: g.Concat(
        g.Expand(g.weights(1, 1, 4), g.sizes(g.size(x, 0), 1, 1)), x, axis=1
    ),
    "tiled token": lambda g, x: g.Concat(g.Tile(g.weights(1, 1, 4), g.sizes(g.size(x, 0), 1, 1)), x, axis=1),
    "zeros like": lambda g, x: g.Add(x, g.ConstantOfShape(g.Shape(x))),
    "another size as a value": lambda g, x: g.Div(x, g.Cast(g.size(x, 2), to=FLOAT)),
    "reductions": lambda g, x: g.ArgMax(g.ReduceMean(g.CumSum(x, -1), [-2], keepdims=0), axis=1),
    "top k": lambda g, x: g.TopK(x, [2], outputs=2),
    "slice of all rows": lambda g, x: g.Slice(x, [0, 1], [END, 3], [0, 2]),
    "split and pad": lambda g, x: g.Pad(g.Split(x, axis=2, num_outputs=2, outputs=2)[1], [0, 1, 0, 0, 0, 2]),
    "own indices": lambda g, x: g.GatherElements(x, g.ArgMin(x, axis=2), axis=2),
    "one hot": lambda g, x: g.OneHot(g.ArgMax(x, axis=2), 4, [0.0, 1.0], axis=1),
    "einsum": lambda g, x: g.Einsum(x, x, equation="bij,bkj->bik"),
    "einsum with an ellipsis": lambda g, x: g.Einsum(x, g.weights(4, 2), equation="...i,ij->...j"),
    "einsum with an inner ellipsis": lambda g, x: g.Einsum(x, x, equation="b...i,b...j->bj...i"),
    "einsum with a broadcast ellipsis": lambda g, x: g.Einsum(
        x, g.weights(1, 3, 4), equation="...i,...i->..."
    ),
    "dropout": lambda g, x: g.Dropout(x, 0.5, False),
    "known branch": lambda g, x: choice(g, x, g.Equal(g.size(x, 1), 3)),
    "convolution": lambda g, x: g.Reshape(
        g.MaxPool(
            g.Conv(image(g, x), g.weights(2, 1, 3, 3), pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2]
        ),
        [-1, 4],
    ),
    "batch norm": lambda g, x: g.GlobalAveragePool(g.BatchNormalization(x, *[[1.0, 2.0, 3.0]] * 4)),
    "resize": lambda g, x: g.Resize(image(g, x), "", [1.0, 1.0, 2.0, 1.5], mode="linear"),
    "lstm": batch_first_recurrent("LSTM", 4),
    "gru": batch_first_recurrent("GRU", 3),
    "qdq": lambda g, x: g.DequantizeLinear(*quantized(g, x)),
    "qlinear matmul": lambda g, x: g.QLinearMatMul(
        *quantized(g, x), *quantized_weights(4, 2), 0.1, np.uint8(128)
    ),
    "qlinear conv": lambda g, x: g.QLinearConv(
        *quantized(g, x), *quantized_weights(2, 3, 2), 0.1, np.uint8(128)
    ),
    "qlinear softmax": lambda g, x: quantized_softmax(g, x, axis=-1),
    "qlinear concat": lambda g, x: quantized_concat(g, x, axis=1),
    "fused gelu": lambda g, x: g.BiasGelu(x, g.weights(4), domain=MICROSOFT),
    "fused norm": lambda g, x: g.SkipLayerNormalization(x, g.Relu(x), g.weights(4), domain=MICROSOFT),
    "fused attention": lambda g, x: g.Attention(
        x, g.weights(4, 12), g.weights(12), num_heads=2, domain=MICROSOFT
    ),
}

# Each of these runs, and gives a wrong answer in a batch.
WRONG = {
    "softmax": lambda g, x: g.Softmax(x, axis=0, name=CULPRIT),
    "negative axis": lambda g, x: g.LogSoftmax(x, axis=-3, name=CULPRIT),
    "transposed softmax": lambda g, x: g.Transpose(g.Softmax(g.Transpose(x), name=CULPRIT)),
    "merged softmax": lambda g, x: g.Reshape(g.Softmax(g.Reshape(x, [-1]), name=CULPRIT), g.Shape(x)),
    "qlinear softmax": lambda g, x: quantized_softmax(g, x, axis=0, name=CULPRIT),
    "qlinear concat": lambda g, x: quantized_concat(g, x, axis=0, name=CULPRIT),
    "no axes": lambda g, x: g.Sub(x, g.ReduceMean(x, name=CULPRIT)),
    "cumsum": lambda g, x: g.CumSum(x, 0, name=CULPRIT),
    "sort": lambda g, x: g.TopK(x, g.size(x, 0), axis=0, outputs=2, name=CULPRIT),
    "layer norm": lambda g, x: g.LayerNormalization(x, g.Abs(x), axis=0, name=CULPRIT),
    "training batch norm": lambda g, x: g.BatchNormalization(
        x, *[[1.0, 2.0, 3.0]] * 4, training_mode=1, outputs=3, name=CULPRIT
    )[0],
    "training dropout": lambda g, x: g.Dropout(x, 0.5, True, name=CULPRIT),
    "random": lambda g, x: g.Add(x, g.RandomNormalLike(x, name=CULPRIT)),
    "dynamic quantization": lambda g, x: g.DynamicQuantizeLinear(x, outputs=3, name=CULPRIT)[0],
    "fused dynamic quantization": lambda g, x: g.DynamicQuantizeMatMul(
        x, *quantized_weights(4, 2), domain=MICROSOFT, name=CULPRIT
    ),
    "batch size as a value": lambda g, x: g.Div(x, g.Cast(g.size(x, 0), to=FLOAT), name=CULPRIT),
    "element count as a value": lambda g, x: g.Mul(x, g.Sqrt(g.Cast(g.Size(x), to=FLOAT)), name=CULPRIT),
    "batch size as an index": lambda g, x: g.Gather(x, g.size(x, 0), axis=2, name=CULPRIT),
    "batch size as a width": lambda g, x: g.Slice(x, [0], g.size(x, 0), [2], name=CULPRIT),
    "row number": lambda g, x: g.Add(
        x, g.Cast(g.Unsqueeze(g.positions(x, 0), [1, 2]), to=FLOAT, name=CULPRIT)
    ),
    "table by row": lambda g, x: g.Add(x, g.Slice(g.weights(8, 1, 1), [0], g.size(x, 0), name=CULPRIT)),
    "first row": lambda g, x: g.Sub(x, g.Gather(x, 0, name=CULPRIT)),
    "reversed": lambda g, x: g.Slice(x, [-1], [-END], [0], [-1], name=CULPRIT),
    "shifted": lambda g, x: g.Pad(x, [1, 0, 0, -1, 0, 0], name=CULPRIT),
    "doubled": lambda g, x: g.Concat(x, x, axis=0, name=CULPRIT),
    "similarity": lambda g, x: g.Gemm(g.Flatten(x), g.Flatten(x), transB=1, name=CULPRIT),
    "covariance": lambda g, x: g.MatMul(x, g.Einsum(x, x, equation="bij,bik->jk", name=CULPRIT)),
    "sum beside an ellipsis": lambda g, x: g.Add(x, g.Einsum(x, equation="b...->...", name=CULPRIT)),
    "rows behind an ellipsis": lambda g, x: g.Einsum(x, equation="b...->...b", name=CULPRIT),
    "scrambled": lambda g, x: g.Reshape(g.Transpose(x), [-1, 12], name=CULPRIT),
    "one long row": lambda g, x: g.Reshape(x, [1, -1], name=CULPRIT),
    "three rows for one": lambda g, x: g.Reshape(x, [-1, 4], name=CULPRIT),
    "rows second": lambda g, x: g.Transpose(x, perm=[1, 0, 2], name=CULPRIT),
    "no rows": lambda g, x: [g.Relu(x), g.Shape(x, name=CULPRIT)],
    "squeeze": lambda g, x: g.Squeeze(x, name=CULPRIT),
    "triangle": lambda g, x: g.Trilu(g.Flatten(x), name=CULPRIT),
    "non-zero": lambda g, x: g.NonZero(x, name=CULPRIT),
    "pool indices": lambda g, x: g.MaxPool(x, kernel_shape=[2], outputs=2, name=CULPRIT),
    "recurrence over rows": lambda g, x: g.RNN(
        x, g.weights(1, 2, 4), g.weights(1, 2, 2), hidden_size=2, name=CULPRIT
    ),
    "branch on batch size": lambda g, x: choice(g, x, g.Equal(g.size(x, 0), 1), name=CULPRIT),
    "unknown operator": lambda g, x: g.EyeLike(g.Flatten(x), name=CULPRIT),
}


@pytest.mark.parametrize("rows", ["batch", None, 1, 3])
@pytest.mark.parametrize("case", SAFE)
def test_independent_rows_are_batched(case, rows):
    model = build(SAFE[case], rows)
    verdict = verdict_of(model)
    assert verdict.independent, verdict.reason
    assert verdict.fixed_rows == (rows if isinstance(rows, int) else None)
    assert batching_changes_nothing(model, verdict.fixed_rows)


@pytest.mark.parametrize("case", WRONG)
def test_a_refusal_names_the_node(case):
    model = build(WRONG[case])
    verdict = verdict_of(model)
    op_type = next(node.op_type for node in model.graph.node if node.name == CULPRIT)
    assert not verdict.independent
    assert verdict.reason.startswith(f"node '{CULPRIT}' ({op_type}) ")
    assert not batching_changes_nothing(model)


@pytest.mark.parametrize(("opset", "independent"), [(11, False), (13, True)])
def test_old_softmax_spans_the_later_axes(opset, independent):
    model = build(lambda g, x: g.Transpose(g.Softmax(g.Transpose(x), axis=1)), opset=opset)
    assert verdict_of(model).independent == batching_changes_nothing(model) == independent


@pytest.mark.parametrize(("axis", "independent"), [(0, False), (1, True)])
def test_old_opsets_give_axes_as_attributes(axis, independent):
    def make(g, x):
        summed = g.ReduceSum(g.Slice(x, starts=[0], ends=[2], axes=[2]), axes=[axis], keepdims=0)
        return g.Unsqueeze(summed, axes=[axis])

    model = build(make, opset=9)
    assert verdict_of(model).independent == batching_changes_nothing(model) == independent


@pytest.mark.parametrize(
    ("make", "independent"),
    [
        (lambda g, x: g.Reshape(x, [4, -1]), True),
        (lambda g, x: g.Add(x, np.ones((4, 3, 1))), True),
        (lambda g, x: g.Add(x, g.weights(4, 3, 1)), False),
        (lambda g, x: g.Transpose(x), False),
        (lambda g, x: g.Reshape(g.Softmax(g.Reshape(x, [6, 8])), [4, 12]), False),
        (lambda g, x: g.Gather(x, [1, 0, 2, 3]), False),
    ],
)
def test_a_fixed_batch_is_not_confused_with_other_sizes(make, independent):
    model = build(make, rows=4)
    assert verdict_of(model).independent == batching_changes_nothing(model, 4) == independent


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: g.Add(x, g.weights(2, 3, 4), name=CULPRIT),
        lambda g, x: g.Concat(x, g.weights(1, 3, 4), axis=1, name=CULPRIT),
        lambda g, x: g.Reshape(x, [1, 12], name=CULPRIT),
    ],
)
def test_a_constant_that_fits_only_some_batch_sizes_is_refused(make):
    assert CULPRIT in verdict_of(build(make)).reason


def test_the_branch_that_is_taken_decides():
    verdict = verdict_of(build(lambda g, x: choice(g, x, g.Equal(g.size(x, 1), 2))))
    assert verdict.reason == "node 'Softmax' (Softmax) normalises over the rows"


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (["batch", 2], [], "no axis of rows"),
        (["batch", 2], None, "no axis of rows"),
        (["queries", 2], ["documents", 2], "don't share their first dimension"),
        ([None, 2], [1, 2], "don't share their first dimension"),
        (["batch", 2], ["batch", "batch"], "on a later axis"),
        (["batch", 2], [None, 2], "keeps the rows apart"),
    ],
)
def test_inputs_must_share_an_axis_of_rows(first, second, reason):
    g = Graph()
    assert reason in verdict_of(g.model(g.Add(g.input("a", first), g.input("b", second)))).reason


def test_an_optional_input_counts_as_its_default():
    g = Graph()
    shape = g.input(g.constant([-1, 2, 2]), [3], INT64)
    assert verdict_of(g.model(g.Reshape(g.input("x", ["batch", 4]), shape))).independent


@pytest.mark.parametrize(("index", "independent"), [(0, True), (1, False)])
def test_external_constants_have_a_shape_but_no_value(index, independent):
    model = build(lambda g, x: g.ReduceSum(g.MatMul(x, g.weights(4, 2)), [1]))
    model.graph.initializer[index].data_location = onnx.TensorProto.EXTERNAL
    assert verdict_of(model).independent == independent


def test_declared_shapes_are_not_trusted():
    model = build(WRONG["rows second"])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(f"{CULPRIT}:0", FLOAT, ["batch", 3, 4]))
    assert not verdict_of(model).independent


def test_nodes_may_come_in_any_order():
    model = build(SAFE["computed shape"])
    model.graph.node.reverse()
    runner(model)
    assert verdict_of(model).independent


def test_a_model_may_not_redefine_a_known_operator():
    model = build(SAFE["fused gelu"])
    model.functions.add(domain=MICROSOFT, name="BiasGelu")
    assert "own definition of BiasGelu" in verdict_of(model).reason


@pytest.mark.parametrize("element_type", [onnx.TensorProto.STRING, BOOL])
def test_identity_batches_any_type(element_type):
    g = Graph()
    model = g.model(g.Identity(g.input("x", ["batch"], element_type)))
    assert verdict_of(model).independent
    assert batching_changes_nothing(model)


def test_a_malformed_graph_is_refused_without_an_exception():
    model = build(lambda g, x: g.Softmax(x, axis=7, name=CULPRIT))
    assert CULPRIT in verdict_of(model).reason
    assert not cost_follows_shape(model)


def test_the_model_is_left_as_it_was():
    model = build(SAFE["known branch"])
    before = model.SerializeToString()
    batching_verdict(model, signature_of(model))
    cost_follows_shape(model)
    assert model.SerializeToString() == before
