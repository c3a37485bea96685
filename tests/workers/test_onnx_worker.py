"""Whatever ONNX Runtime runs, as exporters write it, loads with no configuration."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

import batchline
from batchline import InvalidInputError, ModelError, SetupError
from batchline_workers.onnx.worker import OnnxWorker
from batchline_workers.worker import WorkerOptions
from tests import graphs


@pytest.fixture
def load(tmp_path):
    def load(model, **options):
        loaded.append(batchline.load(graphs.save(tmp_path, model), **options))
        return loaded[-1]

    loaded = []
    yield load
    for model in loaded:
        model.close()


def test_scalars(load):
    model = load("g (float x, string s) => (float y, string t) { y = Neg(x) t = Identity(s) }")
    reply = model.infer({"x": 2, "s": "hi"})
    assert (reply["y"].shape, reply["y"], reply["t"].item()) == ((), -2, b"hi")
    with pytest.raises(InvalidInputError, match="rank 0"):
        model.infer({"x": [2], "s": "hi"})


def test_a_free_rank_takes_any_shape(load):
    model = load("g (float[] x) => (float[] y) { y = Neg(x) }")
    for value in (1, [1], [[[1, 2]]]):
        assert model.infer({"x": value})["y"].shape == np.shape(value)


def test_a_model_with_no_inputs(load):
    model = load("g () => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }")
    assert model.infer({})["y"].tolist() == [1, 2]


def test_an_input_with_a_default(load):
    model = load("g (float[rows, 2] x, float[2] bias = {10, 20}) => (float[rows, 2] y) { y = Add(x, bias) }")
    assert model.infer({"x": [[1, 2]]})["y"].tolist() == [[11, 22]]
    assert model.infer({"x": [[1, 2], [3, 4]], "bias": [0, 1]})["y"].tolist() == [[1, 3], [3, 5]]


def test_optional_inputs_and_outputs(load):
    model = load(
        "g (optional(float[2]) x) => (bool has, optional(float[2]) y) "
        "{ has = OptionalHasElement(x) y = Identity(x) }"
    )
    assert model.infer({}).outputs == {"has": False}
    assert model.infer({"x": [1, 2]})["y"].tolist() == [1, 2]


def test_outputs_whose_size_depends_on_the_data(load):
    model = load(graphs.BOXES, max_delay_ms=60_000)
    calls = [model.submit({"x": [values]}) for values in ([1, -1, 2], [-1, -2, -3], [4, 5, 6])]
    assert [call.result()["y"].tolist() for call in calls] == [[[1], [2]], [], [[4], [5], [6]]]


@pytest.mark.parametrize("rewritten", [False, True])
def test_external_weights(tmp_path, rewritten):
    weights = np.arange(4096, dtype=np.float32).reshape(64, 64)
    model = graphs.linear(weights)
    if rewritten:
        model.graph.node.append(helper.make_node("Cast", ["y"], ["z"], to=TensorProto.BFLOAT16))
        model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.BFLOAT16, ["rows", 64]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with batchline.load(tmp_path / "m.onnx") as loaded:
        assert loaded.verdict.independent
        assert loaded.infer({"x": np.eye(64, dtype=np.float32)})["y"].tolist() == weights.tolist()
    (tmp_path / "m.data").unlink()
    with pytest.raises(SetupError, match=r"m\.data"):
        batchline.load(tmp_path / "m.onnx")


@pytest.mark.parametrize("device", ["cpu", "qnn"])
def test_external_weights_in_a_hub_cache(tmp_path, device):
    """There, a snapshot's files are links to blobs that are named by their hash."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    onnx.save(
        graphs.linear(np.eye(64, dtype="f")), blobs / "m.onnx", save_as_external_data=True, location="m.data"
    )
    for name, digest in (("m.onnx", "aaaa"), ("m.data", "bbbb")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / digest))
    with batchline.load(snapshot / "m.onnx", device=device) as model:
        assert (model.name, model.infer({"x": [[2] * 64]})["y"].sum().round()) == ("m", 128)


def test_writing_over_external_weights_leaves_the_served_model_alone(tmp_path):
    model = graphs.parse("g (int64[rows] x) => (float[rows] y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(100_000, np.float32), "table"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with batchline.load(tmp_path / "m.onnx", device="cpu") as loaded:
        np.zeros(100_000, np.float32).tofile(tmp_path / "m.data")
        assert loaded.infer({"x": [99_999]})["y"].tolist() == [1]


def test_strings_are_normalised_with_no_locale_installed(load):
    model = load('g (string[n] x) => (string[m] y) { y = StringNormalizer<case_change_action = "LOWER">(x) }')
    assert model.infer({"x": ["\u00c9COLE"]})["y"].tolist() == ["\u00e9cole".encode()]


def test_an_unknown_category_is_the_callers_fault(load):
    encoder = 'ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Bern"], zeros = 0>'
    graph = graphs.parse(f"g (string[n] x) => (float[n, 2] y) {{ y = {encoder}(x) }}")
    graph.opset_import.add(domain="ai.onnx.ml", version=1)
    with pytest.raises(InvalidInputError, match="Unknown Category"):
        load(graph).infer({"x": ["Olso"]})


def test_writing_over_a_subgraphs_external_weights_leaves_it_alone_too(tmp_path):
    model = graphs.parse("""g (bool flag, int64[rows] x) => (float[rows] y) { y = If(flag) <
        then_branch = a () => (float[rows] z) { z = Gather(table, x) },
        else_branch = b () => (float[rows] z) { z = Cast<to = 1>(x) }> }""")
    table = onnx.numpy_helper.from_array(np.ones(100_000, np.float32), "table")
    model.graph.node[0].attribute[0].g.initializer.append(table)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert (tmp_path / "m.data").stat().st_size == 400_000
    with batchline.load(tmp_path / "m.onnx", device="cpu") as loaded:
        np.zeros(100_000, np.float32).tofile(tmp_path / "m.data")
        assert loaded.infer({"flag": True, "x": [99_999]})["y"].tolist() == [1]


def test_a_bf16_output_is_really_rounded(load):
    model = load("g (float[rows] x) => (bfloat16[rows] y) { y = Cast<to = 16>(x) }")
    assert model.infer({"x": [1.007, 3]})["y"].astype(float).tolist() == [1.0078125, 3]


def test_a_scikit_learn_classifier_as_exported_by_default(load):
    rng = np.random.default_rng(0)
    features = rng.random((60, 3), np.float32)
    forest = RandomForestClassifier(5, random_state=0).fit(features, rng.choice(["a", "b", "c"], 60))
    model = load(to_onnx(forest, features, name="forest"))
    reply = model.infer({"X": features})
    assert model.verdict.independent
    np.testing.assert_allclose(reply["output_probability"], forest.predict_proba(features), atol=1e-6)
    assert reply["output_label"].shape == (60,)


@pytest.mark.parametrize("placeholder", ["?", "None", "-1", "dynamic"])
def test_a_placeholder_name_binds_no_sizes(load, placeholder):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [placeholder] * 2) for name in "xy")
    model = load(graphs.build("g", [helper.make_node("Neg", ["x"], ["y"])], [x], [y]))
    assert model.infer({"x": [[1, 2, 3]]})["y"].shape == (1, 3)


def test_an_output_that_wrongly_declares_one_row(load):
    model = load("g (float[rows, 2] x) => (float[1, 2] y) { y = Neg(x) }")
    assert model.signature.outputs[0].wire_shape == [-1, 2]
    assert model.infer({"x": [[1, 2], [3, 4]]})["y"].tolist() == [[-1, -2], [-3, -4]]


def test_a_sample_is_found_for_an_image_model_with_every_axis_free(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", "c", "h", "w"]) for name in "xy")
    convolution = helper.make_node("Conv", ["x", "k"], ["y"])
    path = graphs.save(
        tmp_path, graphs.build("g", [convolution], [x], [y], {"k": np.ones((1, 3, 16, 16), "f")})
    )
    assert OnnxWorker(path, WorkerOptions()).load().sample["x"].shape == (1, 3, 64, 64)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }", r"output 'y' is a seq\(tensor"),
        ("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", r"input 'x' is a seq\(tensor"),
        ("g (float[2] x) => (float8e4m3fn[2] y) { y = Cast<to = 17>(x) }", "output 'y' is a tensor.float8"),
        ("g (float[2] x) => (float[2] y) { y = Imagined(x) }", "ONNX Runtime refused it.*Imagined"),
    ],
)
def test_what_cannot_be_served_is_refused_at_load(load, text, reason):
    with pytest.raises(SetupError, match=reason):
        load(text)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not an ONNX model"),
        (graphs.parse(graphs.ECHO).SerializeToString()[:40], "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, reason):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(SetupError, match=reason):
        batchline.load(tmp_path / "m.onnx")


def test_a_failure_is_the_inputs_fault_if_the_model_still_runs(load):
    model = load("g (int32[rows] x) => (int32[rows] y) { y = Div(x, x) }")
    with pytest.raises(InvalidInputError, match=r"Div node.*division by zero") as caught:
        model.infer({"x": [0]})
    assert ".cc" not in str(caught.value)


def test_a_wrong_shape_is_the_inputs_fault_even_if_no_sample_ran(load):
    model = load("g (float[a, b] x) => (float[c, 5] y) <int64[2] fives = {-1, 5}> { y = Reshape(x, fives) }")
    with pytest.raises(InvalidInputError, match="reshaped"):
        model.infer({"x": [[1, 2, 3]]})


def test_a_shared_name_binds_only_the_axes_that_the_model_needs_equal(load):
    model = load("""g (float[n, 2] a, float[n, 2] mask, float[n, 2] b) => (float[n, n] y) {
        kept = Mul(a, mask)
        columns = Transpose(b)
        y = MatMul(kept, columns)
    }""")
    row = [[1, 2]]
    assert model.infer({"a": row * 2, "mask": row * 2, "b": row})["y"].tolist() == [[9], [9]]
    with pytest.raises(InvalidInputError, match="'mask': expected n to be 2"):
        model.infer({"a": row * 2, "mask": row, "b": row})


def test_a_failure_is_the_models_fault_if_nothing_runs(load):
    model = load("g (int32[rows] x) => (int32[rows] y) { zero = Sub(x, x) y = Div(x, zero) }")
    with pytest.raises(ModelError, match="division by zero"):
        model.infer({"x": [1]})
