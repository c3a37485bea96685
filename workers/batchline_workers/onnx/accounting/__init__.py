"""Which of the user's nodes a device took, how much of the arithmetic that is, and why it left the rest.

`survey` sizes the user's graph, and `evidence` settles what the runtime made of it. `attribution` maps the
second back onto the first, `reasons` explains what is left on the CPU, and `ledger` adds it all up.
"""

from batchline_workers.onnx.accounting.names import name_nodes
from batchline_workers.onnx.accounting.witness import Witness

__all__ = ["Witness", "name_nodes"]
