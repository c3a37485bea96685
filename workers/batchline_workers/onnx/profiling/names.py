"""Finds the user's own node behind a kernel that the runtime has fused or renamed."""

import re
from collections.abc import Sequence

import onnx

from batchline_workers.onnx.accounting.origins import AFTER_A_TENSOR

_TAG = re.compile(r"batchline_node_(\d+)_")
_INSERTED = ("Reorder", "Memcpy", "Transpose")
"""Kernels that only move a node's result, and so are not that node."""
_FOLDED_IN = frozenset(
    {"Add", "Mul", "BatchNormalization", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh"}
)


class NodeNames:
    """Replaces each node's name in `model` by a tag, which can be found in whatever is derived from it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._nodes = nodes = model.graph.node
        self._names = [node.name for node in nodes]
        self._producers = {tensor: index for index, node in enumerate(nodes) for tensor in node.output}
        for index, node in enumerate(nodes):
            node.name = f"batchline_node_{index}_"

    def own(self, kernel: str, op: str = "", outputs: Sequence[str] = ()) -> str:
        """The kernel's name, if no node can be found for it."""
        if tag := _TAG.search(kernel):
            return self._names[int(tag[1])]
        if blocked := AFTER_A_TENSOR.search(kernel):
            # Kernels for the CPU's blocked layout are named after their result.
            outputs = [kernel[: blocked.start()], kernel[: blocked.end(1)]]
        elif op.startswith(_INSERTED):
            return kernel
        last = next((self._producers[name] for name in outputs if name in self._producers), None)
        return kernel if last is None else self._names[self._main_node(last, op)]

    def _main_node(self, last: int, op: str) -> int:
        """Of a convolution that was fused with what follows it, the convolution."""
        index: int | None = last
        while index is not None:
            node = self._nodes[index]
            if node.op_type == op:
                return index
            if node.op_type not in _FOLDED_IN:
                break
            index = next((self._producers[name] for name in node.input if name in self._producers), None)
        return last
