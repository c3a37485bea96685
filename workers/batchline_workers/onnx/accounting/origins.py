"""Finds the user's node that one of the runtime's was named after."""

import re
from collections.abc import Sequence

from batchline_workers.onnx.accounting.evidence import RuntimeNode
from batchline_workers.onnx.accounting.operation import Operation

_DECORATION = re.compile(
    r"(_token_\d+|/\w*(Fusion|Transformer|duplicated)\w*/?|_(quant|nhwc|transformed|new_reshape))$|^fused "
)
AFTER_A_TENSOR = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
_LONGEST_FUSED_TAIL = 4


class Origins:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self._by_name = {each.name: each for each in operations}
        self._by_output = {value.name: each for each in operations for value in each.outputs}

    def of(self, node: RuntimeNode) -> Operation | None:
        """None for a node that the runtime inserted, or named afresh."""
        name = node.name
        while name not in self._by_name:
            name, changes = _DECORATION.subn("", name, count=1)
            if not changes:
                return self._by_tensor(node)
        origin = self._by_name[name]
        # Inserted nodes are named after their operator, as the user's may be, or after their neighbour.
        if node.is_glue and (origin.op != node.op or (name == node.op and name != node.name)):
            return None
        return origin

    def _by_tensor(self, node: RuntimeNode) -> Operation | None:
        """The CPU's blocked layout names a kernel after its output, which may be a fused activation's."""
        tensor, changes = AFTER_A_TENSOR.subn("", node.name)
        maker = earlier = self._by_output.get(tensor) if changes else None
        for _ in range(_LONGEST_FUSED_TAIL):
            if earlier is None or node.name.endswith(("_bn_nchwc", "_mul_nchwc")):
                break
            if earlier.op == node.op:
                return earlier
            earlier = next((each for each in earlier.producers if not each.static), None)
        return maker
