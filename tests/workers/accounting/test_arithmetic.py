import pytest

from batchline_workers.onnx.accounting import name_nodes
from batchline_workers.onnx.accounting.arithmetic import arithmetic
from batchline_workers.onnx.accounting.survey import survey
from tests.workers.accounting.runs import model_of

TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0, 1, 1, 1],
                                           nodes_featureids = [0, 0, 0, 0, 0, 0]>(x)"""


@pytest.mark.parametrize(
    ("nodes", "x", "weights", "expected"),
    [
        ("y = Conv<group = 2>(x, w)", (1, 4, 5, 5), {"w": (6, 2, 3, 3)}, 2 * 54 * 18),
        ("y = QLinearConv(x, s, s, w, s, s, s, s)", (1, 4, 5, 5), {"w": (6, 4, 3, 3), "s": ()}, 2 * 54 * 36),
        ("y = ConvTranspose(x, w)", (1, 4, 5, 5), {"w": (4, 6, 3, 3)}, 2 * 100 * 54),
        ("y = MatMul(x, w)", (7, 2, 3), {"w": (3, 5)}, 2 * 70 * 3),
        ("y = Gemm<transA = 1>(x, w)", (3, 2), {"w": (3, 5)}, 2 * 10 * 3),
        ('y = Einsum<equation = "...ij,jk->...ik">(x, w)', (7, 2, 3), {"w": (3, 5)}, 2 * 70 * 3),
        ("y = Attention(x, w, w)", (1, 2, 3, 4), {"w": (1, 2, 5, 4)}, 4 * 24 * 5),
        ("y = GRU<hidden_size = 2>(x, w, r)", (5, 3, 4), {"w": (1, 6, 4), "r": (1, 6, 2)}, 2 * 15 * 36),
        ("y = MaxPool<kernel_shape = [2, 2]>(x)", (1, 1, 3, 3), {}, 16),
        (f"y = {TREE}", (5, 3), {}, 5 * 2 * 2),
        ("y = ReduceSum(x)", (5, 3), {}, 15),
        ("i = Cast<to = 7>(x) y = Gather(w, i)", (2,), {"w": (1000, 4)}, 8),
        ("s = Shape(x) a = Expand(w, s) y = MatMul(a, x)", (6, 6), {"w": (1,)}, 2 * 36 * 6),
        ("a = unknown.Thing(x) y = MatMul(a, w)", (2, 3), {"w": (3, 5)}, 2 * 10 * 3),
        ("y = MatMul(x, x)", (), {}, 1),
    ],
)
def test_the_last_node_is_estimated_from_real_shapes(nodes, x, weights, expected):
    model = model_of(f"g (float[] x) => (float[] y) {{ {nodes} }}", **weights)
    name_nodes(model)
    assert arithmetic(survey(model, {"x": x}, [])[-1]) == expected
