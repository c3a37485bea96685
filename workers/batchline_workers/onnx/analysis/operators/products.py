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


@rule("Einsum", verb="sums over")
def einsum(node: Node) -> Tensor:
    terms, arrow, output = node.attribute("equation").decode().replace(" ", "").partition("->")
    operands = list(zip(terms.split(","), node.operands, strict=True))
    if not arrow or "." in terms or any(len(set(term)) < len(term) for term, _ in operands):
        raise node.refusal("has an implicit output, an ellipsis or a diagonal")

    def size(label: str) -> Dim:
        return broadcast_size(tensor.shape[term.index(label)] for term, tensor in operands if label in term)

    reads = [
        Read(tensor, tuple(output.index(label) if label in output else None for label in term))
        for term, tensor in operands
    ]
    return Tensor(tuple(map(size, output)), reads)
