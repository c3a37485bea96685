"""The built-in operators."""

from batchline_workers.xmodel.lowering.operators import (  # noqa: F401 (importing registers their rules)
    convolution,
    elementwise,
    floating,
    movement,
    pooling,
    priorbox,
    resizing,
)
from batchline_workers.xmodel.lowering.piece import RULES

__all__ = ["RULES"]
