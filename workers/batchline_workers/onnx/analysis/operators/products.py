"""Matrix products."""

from dataclasses import replace

from batchline_workers.onnx.analysis.dims import Dim, broadcast, broadcast_size, volume
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import Read, Tensor, aligned, keeping, whole


def _product(left: Tensor, right: Tensor, flip_left: bool = False, flip_right: bool = False) -> Tensor:
    stack = broadcast(left.shape[:-2], right.shape[:-2])
    shape, reads = list(stack), []
    for operand, free in ((left, -1 if flip_left else -2), (right, -2 if flip_right else -1)):
        axes = {axis: axis + len(stack) + 2 - operand.rank for axis in range(operand.rank - 2)}
        if operand.rank > 1:
            axes[operand.axis(free)] = len(shape)
            shape.append(operand.shape[free])
        reads.append(keeping(operand, axes))
    return Tensor(tuple(shape), reads)


@rule("MatMul", verb="sums over")
@rule("FusedMatMul", domain="com.microsoft", verb="sums over")
def matmul(node: Node) -> Tensor:
    if node.attribute("transBatchA") or node.attribute("transBatchB"):
        raise node.refusal("transposes its stack of matrices")
    return _product(node.input(0), node.input(1), node.attribute("transA"), node.attribute("transB"))


@rule("Gemm", verb="sums over")
@rule("FusedGemm", domain="com.microsoft", verb="sums over")
def gemm(node: Node) -> Tensor:
    return _with_bias(matmul(node), node.optional(2))


def _with_bias(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else replace(product, reads=[*product.reads, aligned(bias, product.rank)])


def _quantized(node: Node, right: int, left_parameters: list[int], right_parameters: list[int]) -> Tensor:
    """Arguments are indices of inputs. Only the right operand's columns may have scales of their own."""
    weights = node.input(right)
    product = _product(node.input(0), weights, node.attribute("transA"), node.attribute("transB"))
    for_left, for_right = (
        whole(*map(node.optional, left_parameters)),
        whole(*map(node.optional, right_parameters)),
    )
    if any(volume(read.tensor.shape) != 1 for read in for_left):
        raise node.refusal("has a different scale for each row")
    if any(volume(read.tensor.shape) != 1 for read in for_right):
        for_right += whole(weights)
    return replace(product, reads=[*product.reads, *for_left, *for_right])


@rule("MatMulInteger", verb="sums over")
def matmul_integer(node: Node) -> Tensor:
    return _quantized(node, 1, [2], [3])


@rule("QLinearMatMul", verb="sums over")
def quantized_matmul(node: Node) -> Tensor:
    return _quantized(node, 3, [1, 2, 6, 7], [4, 5])


@rule("QGemm", domain="com.microsoft", verb="sums over")
def quantized_gemm(node: Node) -> Tensor:
    return _with_bias(_quantized(node, 3, [1, 2, 7, 8], [4, 5]), node.optional(6))


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, which is how they broadcast."""
    before, ellipsis, after = term.partition("...")
    unnamed = rank - len(before + after) if ellipsis else 0
    return [*before, *map(str, range(-unnamed, 0)), *after]


def einsum_labels(node: Node) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and for each axis of the result."""
    left, arrow, right = node.attribute("equation").decode().replace(" ", "").partition("->")
    terms = [_labels(term, tensor.rank) for term, tensor in zip(left.split(","), node.operands, strict=True)]
    if not arrow or any(len(set(term)) < len(term) for term in terms):
        raise node.refusal("has an implicit output or a diagonal")
    unnamed = {label for term in terms for label in term if not label.isalpha()}
    return terms, _labels(right, len(right.replace("...", "")) + len(unnamed))


@rule("Einsum", verb="sums over")
def einsum(node: Node) -> Tensor:
    terms, output = einsum_labels(node)
    operands = list(zip(terms, node.operands, strict=True))

    def size(label: str) -> Dim:
        return broadcast_size(tensor.shape[term.index(label)] for term, tensor in operands if label in term)

    reads = [
        Read(tensor, tuple(output.index(label) if label in output else None for label in term))
        for term, tensor in operands
    ]
    return Tensor(tuple(map(size, output)), reads)
