"""The `ai.onnx.ml` operators, to which scikit-learn and the boosting libraries convert."""

from functools import partial

from batchline_workers.onnx.analysis.dims import Dim, opaque, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators import registry
from batchline_workers.onnx.analysis.operators.elementwise import broadcasting
from batchline_workers.onnx.analysis.operators.layers import per_row
from batchline_workers.onnx.analysis.tensors import Read, Tensor, aligned, consuming, whole

rule = partial(registry.rule, domain="ai.onnx.ml")


def _per_sample(node: Node, *row_shape: Dim) -> Tensor:
    if node.input(0).rank != 2:
        raise node.refusal("is not given a table of rows and features, so it may take the rows for features")
    return per_row(node, row_shape)


def _entries(node: Node, prefix: str) -> int:
    """The length of a list that has one attribute for each type that it might hold."""
    return sum(
        len(each.ints) + len(each.strings) for each in node.proto.attribute if each.name.startswith(prefix)
    )


@rule("Binarizer CategoryMapper LabelEncoder")
def mapping(node: Node) -> Tensor:
    return broadcasting(node.input(0))


@rule("Imputer Normalizer Scaler")
def transformer(node: Node) -> Tensor:
    return _per_sample(node, node.input(0).shape[-1])


@rule("OneHotEncoder")
def one_hot_encoder(node: Node) -> Tensor:
    data = node.input(0)
    return Tensor((*data.shape, _entries(node, "cats_")), [aligned(data)])


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier")
def classifier(node: Node) -> list[Tensor]:
    classes = _entries(node, "classlabels_")
    is_exact = (
        node.proto.op_type == "TreeEnsembleClassifier" or len(node.attribute("intercepts", ())) == classes
    )
    return [
        _per_sample(node),
        _per_sample(node, classes if is_exact else opaque("scores", *node.proto.output)),
    ]


@rule("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor")
def regressor(node: Node) -> Tensor:
    return _per_sample(node, node.attribute("n_targets") or node.attribute("targets", 1))


@rule("ArrayFeatureExtractor", verb="picks among")
def array_feature_extractor(node: Node) -> Tensor:
    data, indices = node.operands
    count = volume(indices.shape)
    if data.rank == 1:
        return Tensor((1, count), [*whole(data), Read(indices, None)])
    return Tensor((*data.shape[:-1], count), [consuming(data, [data.rank - 1]), *whole(indices)])
