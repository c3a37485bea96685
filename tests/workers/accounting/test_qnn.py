"""Accounting on QNN's emulator, which has the real validator and compiler."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.workers.accounting.runs import listed, model_of, on_device, reasons

pytest.importorskip("onnxruntime_qnn")

IMAGE = "g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y)"
ROWS = "g (float[2, 3, 4] x) => (float[2, 3, 4] y)"
CONV = "Conv<pads = [1, 1, 1, 1]>"
WEIGHTS = {"w": (4, 4, 3, 3), "k": (4, 4), "v": (4,)}

TWO_UNSUPPORTED = {
    "adjacent": ROWS + "{ a = Relu(x) [one] b = Shrink(a) [two] c = Shrink(b) y = Neg(c) }",
    "first and last": ROWS + "{ [one] a = Shrink(x) b = Relu(a) [two] y = Shrink(b) }",
    "beside MatMul and Add": ROWS
    + "{ [one] a = Shrink(x) b = MatMul(a, k) c = Add(b, v) [two] y = Shrink(c) }",
    "beside Conv and BatchNormalization": IMAGE
    + f"""{{ [one] a = Shrink(x) b = {CONV}(a, w) c = BatchNormalization(b, v, v, v, v)
             [two] d = Shrink(c) e = {CONV}(d, w) y = Relu(e) }}""",
    "beside what is removed": ROWS
    + """{ a = Identity(x) [one] b = Shrink(a) c = Dropout(b) d = Neg(v) e = Add(c, d) s = Shape(e)
           f = Reshape(e, s) [two] y = Shrink(f) }""",
    "between transposes": ROWS
    + """{ [Transpose] a = Transpose<perm = [1, 0, 2]>(x) [one] b = Shrink(a) c = Softmax(b)
           d = Transpose<perm = [1, 0, 2]>(c) [two] y = Shrink(d) }""",
    "unsorted": ROWS + "{ [one] y = Shrink(b) b = Relu(a) [two] a = Shrink(x) }",
}


@pytest.fixture(scope="module")
def on_qnn():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        yield lambda text, **weights: child.submit(on_device, "qnn", model_of(text, **weights)).result()


@pytest.mark.parametrize("text", TWO_UNSUPPORTED.values(), ids=TWO_UNSUPPORTED)
def test_exactly_the_unsupported_nodes_are_listed(on_qnn, text):
    placement = on_qnn(text, **WEIGHTS)
    assert listed(placement) == ["one", "two"]
    assert all("`Shrink`" in each.reason and not each.inferred for each in placement.cpu_nodes)
    assert placement.offload + sum(each.share for each in placement.cpu_nodes) == pytest.approx(1)


def test_unnamed_and_twice_named_nodes_are_told_apart(on_qnn):
    placement = on_qnn(ROWS + "{ [same] a = Relu(x) [same] b = Shrink(a) c = Neg(b) y = Shrink(c) }")
    assert listed(placement) == ["same_1", "Shrink_3"]
    assert (placement.offload, placement.nodes, placement.partitions) == (0.5, 4, 2)
    assert placement.advice == (
        "replace Shrink 'same_1' and 1 more like it with operators that the device takes, which would move "
        "50.0% of the arithmetic to the device and cut its partitions from 2 to 1"
    )


def test_vague_refusals_are_probed(on_qnn):
    placement = on_qnn(
        """g (float[1, 2, 1, 2, 1, 2, 2] r, double[4] d, float[4] x)
             => (float[1, 2, 1, 2, 1, 2, 2] r2, double[4] d2, float[4] y)
           { [deep] r2 = Add(r, r) [wide] d2 = Add(d, d) y = Relu(x) }"""
    )
    assert reasons(placement) == {
        "deep": "rank 7; this device takes up to 5",
        "wide": "float64; this device takes Add in float32",
    }
    assert all(each.inferred for each in placement.cpu_nodes)
    assert placement.advice.startswith("merge axes to bring Add 'deep' down to rank 5")


def test_one_change_of_rank_is_credited_with_every_operator(on_qnn):
    placement = on_qnn(
        """g (float[2, 4, 4] x) => (float[2, 4, 4] y)
           <int64[6] s = {2, 2, 2, 2, 2, 1}, int64[3] t = {2, 4, 4}>
           { a = Relu(x) b = Reshape(a, s) c = Softmax<axis = 1>(b) d = Reshape(c, t) y = Neg(d) }"""
    )
    assert set(reasons(placement).values()) == {"rank 6; this device takes up to 5"}
    assert "60.0% of the arithmetic to the device and cut its partitions from 2 to 1" in placement.advice


def test_a_shape_that_depends_on_the_data_is_traced_to_its_source(on_qnn):
    placement = on_qnn(
        """g (float[2, 4] x) => (float[2, n] y)
           { a = Relu(x) [find] b = NonZero(a) [after] y = Cast<to = 1>(b) }"""
    )
    assert reasons(placement) == {
        "find": "its output's shape depends on the data; this device needs fixed shapes",
        "after": "it follows NonZero 'find', whose shape depends on the data; this device needs fixed shapes",
    }
    assert placement.advice.startswith("give NonZero 'find' a result of fixed size")


def test_a_refused_branch_takes_its_whole_if_with_it(on_qnn):
    placement = on_qnn(
        """g (float[4] x, bool c) => (float[4] y) {
               a = Relu(x)
               [choice] y = If(c) <then_branch = t () => (float[4] p) { [odd] p = Shrink(a) },
                                   else_branch = e () => (float[4] q) { [plain] q = Neg(a) }>
           }"""
    )
    assert listed(placement) == ["choice", "odd", "plain"]
    assert "`Shrink`" in reasons(placement)["choice"]
    assert reasons(placement)["plain"] == "inside If 'choice', which is on the CPU"


def test_free_dimensions_leave_it_nothing(on_qnn):
    placement = on_qnn(
        "g (float[n, 4] x) => (float[n, 4] y) { [a] a = MatMul(x, k) [b] y = Relu(a) }", k=(4, 4)
    )
    assert (placement.offload, placement.partitions, listed(placement)) == (0, 0, ["a", "b"])
