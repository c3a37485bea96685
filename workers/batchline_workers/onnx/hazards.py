"""Whether a caller could make ONNX Runtime abort, trap, hang or exhaust memory on a graph.

Only operators that survive the awkward inputs of tests/conformance are trusted.
"""

from collections import defaultdict

import onnx

from batchline_workers.onnx.analysis.nodes import operator_name
from batchline_workers.onnx.analysis.outline import inferred_types, outline
from batchline_workers.onnx.analysis.tensors import stored
from batchline_workers.onnx.graph import all_nodes, inline_functions, subgraphs

_TAKE_ANYTHING = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitCast BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Compress Concat Constant Conv
    ConvInteger Cos Cosh CumProd CumSum DepthToSpace DequantizeLinear Det Div Dropout DynamicQuantizeLinear
    Einsum Elu Equal Erf Exp EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity If IsInf IsNaN LRN
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul MatMulInteger
    Max MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg NegativeLogLikelihoodLoss
    NonMaxSuppression NonZero Not Or PRelu Pow QLinearConv QLinearMatMul QuantizeLinear RMSNormalization
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare RegexFullMatch Relu RotaryEmbedding Round Scan ScatterElements ScatterND Selu
    Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub Sum Swish Tan Tanh
    TfIdfVectorizer ThresholdedRelu TopK Transpose Trilu Unsqueeze Where Xor
"""
_CLASSICAL = """
    ArrayFeatureExtractor Binarizer Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer
    OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
    ZipMap
"""
TRUSTED: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_TAKE_ANYTHING.split(), ()),
    **{f"ai.onnx.ml.{name}": () for name in _CLASSICAL.split()},
    "Attention": (4, 5, 6),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Tile": (1,),
}
"""Each operator, with those of its inputs that must follow from constants and shapes. Most set a size."""

_FLOATS = {onnx.TensorProto.DataType.Value(name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")}


def hazard(model: onnx.ModelProto) -> str | None:
    """A clause that names the first node which a caller could turn against the process."""
    model = outline(model)
    inline_functions(model)
    nodes = list(all_nodes(model.graph))
    chosen = _chosen_by_callers(model, nodes)
    divisions = []
    for node in nodes:
        guarded = TRUSTED.get(operator_name(node.domain, node.op_type))
        if guarded is None:
            return f"{_subject(node)} is not known to survive every input"
        if any(name in chosen for index, name in enumerate(node.input) if index in guarded):
            return f"{_subject(node)} takes a size from the request"
        if node.op_type in ("Div", "Mod") and not chosen.isdisjoint(node.input):
            divisions.append(node)
    if division := divisions and _may_overflow(model, nodes, divisions):
        return f"{_subject(division)} may divide the lowest integer by -1"
    return None


def _subject(node: onnx.NodeProto) -> str:
    return f"node {node.name!r} ({node.op_type})" if node.name else f"its {node.op_type}"


def _chosen_by_callers(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> set[str]:
    """The tensors that depend on the inputs' values, and not only on their shapes."""
    feeds: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes:
        bodies = subgraphs(node)
        sources = [*node.input, *(value.name for body in bodies for value in body.output)]
        results = [*node.output, *(value.name for body in bodies for value in body.input)]
        for name in sources if node.op_type not in ("Shape", "Size") else ():
            feeds[name] += filter(None, results)
    chosen = {value.name for value in model.graph.input}
    if model.ir_version < onnx.IR_VERSION_2019_1_22:  # Until then, every weight was listed as an input.
        chosen -= {tensor.name for tensor in model.graph.initializer}
    pending = list(chosen)
    while pending:
        reached = set(feeds[pending.pop()]) - chosen
        chosen |= reached
        pending += reached
    return chosen


def _may_overflow(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], divisions: list[onnx.NodeProto]
) -> onnx.NodeProto | None:
    """The first that is known neither to divide floats, nor to divide by a constant other than -1."""
    types = inferred_types(model, {})
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {
        name: attribute.t
        for node in nodes
        if node.op_type == "Constant"
        for name, attribute in zip(node.output, node.attribute, strict=False)
        if attribute.HasField("t")
    }
    replaceable = {value.name for value in model.graph.input}
    for node in divisions:
        if any(types[name].elem_type in _FLOATS for name in node.input if name in types):
            continue
        divisor = node.input[-1]
        is_constant = divisor in constants and divisor not in replaceable
        values = stored(constants[divisor]).constant if is_constant else None
        if values is None or (values == -1).any():
            return node
    return None
