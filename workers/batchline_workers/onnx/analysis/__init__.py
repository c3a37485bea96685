"""What can be proved about an ONNX graph without running it.

`trace` gives every tensor a symbolic shape, and records how each operator lines its inputs' axes up with
its outputs'. `rows` then follows the batch axis through that record, and `padding` the length axis.
Whatever the rules in `operators` don't cover is refused.
"""

from batchline_workers.onnx.analysis.cost import cost_follows_shape
from batchline_workers.onnx.analysis.verdict import batching_verdict

__all__ = ["batching_verdict", "cost_follows_shape"]
