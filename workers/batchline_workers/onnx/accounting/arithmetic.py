"""Estimates how much arithmetic a node does. A multiplication with its addition counts as two."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from batchline_workers.onnx.accounting.operation import Operation

_HEAVY = re.compile(r"Conv|MatMul|Gemm|Attention|Einsum|LSTM|GRU|RNN|TreeEnsemble|SVM|^Linear")
_READ_ONLY_WHAT_THEY_GIVE = {"Gather", "GatherElements", "GatherND", "Slice"}


def is_heavy(op: str) -> bool:
    """Whether an operator, or a fused form that is named after it, does more than visit each element."""
    return bool(_HEAVY.search(op))


def arithmetic(operation: Operation) -> float:
    """For one run of the node, and at least 1. Those inside it are counted on their own."""
    if operation.bodies:
        return 1
    if estimate := _ESTIMATES.get(operation.op):
        with suppress(LookupError, ArithmeticError, TypeError, ValueError):  # A shape that was only guessed.
            return max(1, estimate(operation))
    given = sum(value.size for value in operation.outputs)
    if operation.op in _READ_ONLY_WHAT_THEY_GIVE:
        return max(1, given)
    return max(1, given, *(value.size for value in operation.operands if not value.static))


def _convolution(node: Operation, weights: int = 1) -> float:
    return 2 * node.outputs[0].size * math.prod(node.shape(weights)[1:])


def _transposed_convolution(node: Operation) -> float:
    return 2 * math.prod(node.shape(0)) * math.prod(node.shape(1)[1:])


def _product(node: Operation) -> float:
    return 2 * node.outputs[0].size * node.shape(0)[-2 if node.attribute("transA") else -1]


def _einsum(node: Operation) -> float:
    terms = node.attribute("equation").decode().replace(" ", "").split("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, value in zip(terms, node.operands, strict=True):
        before, _, after = term.partition("...")
        end = len(value.shape) - len(after)
        dims = (*value.shape[: len(before)], math.prod(value.shape[len(before) : end]), *value.shape[end:])
        for label, size in zip(f"{before}.{after}", dims, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return len(terms) * math.prod(sizes.values())


def _attention(node: Operation) -> float:
    """Each element of the queries meets every key, and the result as many values."""
    query = node.shape(0)
    keys = node.inputs[1] if len(node.inputs) > 1 else None
    if node.proto.domain == "com.microsoft" and node.op in ("Attention", "QAttention"):
        projected = math.prod(query[:-1]) * node.shape(1)[1]
        return 2 * projected * query[-1] + 4 * projected / 3 * query[1]
    return 4 * math.prod(query) * (keys.shape[-2] if keys else query[1])


def _recurrence(node: Operation) -> float:
    """Every step of every row meets all the weights."""
    return 2 * math.prod(node.shape(0)[:2]) * (math.prod(node.shape(1)) + math.prod(node.shape(2)))


def _pool(node: Operation) -> float:
    window: int = math.prod(node.attribute("kernel_shape"))
    return node.outputs[0].size * window


def _rows(node: Operation) -> int:
    return math.prod(node.shape(0)[:-1])


def _trees(node: Operation) -> float:
    """Each row goes down each tree, which is taken to be balanced."""
    trees = len(node.attribute("tree_roots") or set(node.attribute("nodes_treeids")))
    return _rows(node) * trees * math.log2(1 + len(node.attribute("nodes_featureids")) / trees)


def _linear(node: Operation) -> float:
    return 2 * _rows(node) * len(node.attribute("support_vectors") or node.attribute("coefficients"))


_ESTIMATES: dict[str, Callable[[Operation], float]] = {
    op: estimate
    for ops, estimate in (
        ("Conv ConvInteger FusedConv NhwcConv DeformConv", _convolution),
        ("QLinearConv", partial(_convolution, weights=3)),
        ("ConvTranspose", _transposed_convolution),
        ("MatMul Gemm FusedMatMul FusedGemm GemmFastGelu GemmFloat8 MatMulNBits MatMulBnb4", _product),
        ("MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul QLinearMatMul QGemm", _product),
        ("Einsum", _einsum),
        ("Attention QAttention MultiHeadAttention GroupQueryAttention", _attention),
        ("RNN GRU LSTM DynamicQuantizeLSTM", _recurrence),
        ("MaxPool AveragePool LpPool QLinearAveragePool", _pool),
        ("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", _trees),
        ("LinearClassifier LinearRegressor SVMClassifier SVMRegressor", _linear),
    )
    for op in ops.split()
}
