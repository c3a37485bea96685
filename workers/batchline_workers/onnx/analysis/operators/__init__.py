"""The allow-list. A rule gives an operator's results: their shapes, and how they read its operands."""

from batchline_workers.onnx.analysis.operators import (  # noqa: F401 (importing registers their rules)
    classical,
    fused,
    generators,
    indexing,
    layers,
    layout,
    products,
    reductions,
    refused,
)
from batchline_workers.onnx.analysis.operators.elementwise import ELEMENTWISE
from batchline_workers.onnx.analysis.operators.products import einsum_labels
from batchline_workers.onnx.analysis.operators.registry import COPYING, RULES, VERBS

__all__ = ["COPYING", "ELEMENTWISE", "RULES", "VERBS", "einsum_labels"]
