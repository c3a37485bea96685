import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, SVR

from batchline_protos.facts import Padding
from batchline_workers.onnx.analysis import cost_follows_shape
from tests.workers.analysis.graphs import (
    FLOAT,
    Graph,
    batching_changes_nothing,
    padding_changes_nothing,
    verdict_of,
)

MINILM_INPUT_AXES = {"input_ids": 1, "attention_mask": 1, "token_type_ids": 1}


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_` was deprecated:FutureWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "steps",
    [
        [RandomForestClassifier(3, random_state=0)],
        [GradientBoostingRegressor(n_estimators=3, random_state=0)],
        [SimpleImputer(), StandardScaler(), LogisticRegression()],
        [Normalizer(), LinearRegression()],
        [SVC()],
        [SVR()],
        [MLPClassifier(4, tol=1, random_state=0)],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_scikit_learn_pipelines_are_batched(steps, classes):
    features = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    pipeline = make_pipeline(*steps).fit(features, np.arange(30) % classes)
    model = to_onnx(pipeline, features[:1])
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for output in model.graph.output:
        output.ClearField("type")
    verdict = verdict_of(model)
    assert verdict.independent, verdict.reason
    assert batching_changes_nothing(model)
    assert cost_follows_shape(model) != any("Tree" in node.op_type for node in model.graph.node)


def minilm(file_name):
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file_name}"))


@pytest.mark.full
def test_minilm_is_batched_and_padded():
    model = minilm("model.onnx")
    verdict = verdict_of(model)
    assert verdict.padding == Padding("attention_mask", MINILM_INPUT_AXES, {"last_hidden_state": 1})
    assert batching_changes_nothing(model)
    assert padding_changes_nothing(model, verdict.padding)


@pytest.mark.full
def test_minilm_with_mean_pooling_is_padded():
    g = Graph()
    weights = g.Unsqueeze(g.Cast("attention_mask", to=FLOAT), axes=[2])
    summed = g.ReduceSum(g.Mul("last_hidden_state", weights), axes=[1], keepdims=0)
    mean = g.Div(summed, g.Clip(g.ReduceSum(weights, axes=[1], keepdims=0), 1e-9))
    embedding = g.Div(mean, g.ReduceL2(mean, axes=[1]))
    model = minilm("model.onnx")
    for node in g.nodes:
        node.name = f"pooling/{node.name}"
    model.graph.node.extend(g.nodes)
    model.graph.initializer.extend(g.constants)
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=embedding))
    verdict = verdict_of(model)
    assert verdict.padding == Padding("attention_mask", MINILM_INPUT_AXES, {})
    assert padding_changes_nothing(model, verdict.padding)


@pytest.mark.full
def test_dynamically_quantized_minilm_runs_alone():
    model = minilm("model_quantized.onnx")
    verdict = verdict_of(model)
    assert not verdict.independent
    assert "(DynamicQuantizeLinear)" in verdict.reason
    assert not batching_changes_nothing(model)
