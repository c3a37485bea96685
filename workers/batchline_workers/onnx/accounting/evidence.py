"""What the runtime says of its own graph: the assignment of nodes, and the kernels of a profiled run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchline_protos.datatypes import Shape
from batchline_workers.onnx.accounting.arithmetic import is_heavy
from batchline_workers.onnx.session import CPU_PROVIDER

RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"
_COPIES = {"MemcpyFromHost", "MemcpyToHost"}
_GLUE = {
    *("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Identity", "ReorderInput", "ReorderOutput"),
    *("QuantizeLinear", "DequantizeLinear"),
}


@dataclass(frozen=True)
class RuntimeNode:
    name: str
    op: str
    provider: str
    output_shapes: tuple[Shape, ...] = ()
    """Empty unless the profile has them."""
    output_types: tuple[str, ...] = ()

    @property
    def on_cpu(self) -> bool:
        return self.provider == CPU_PROVIDER

    @property
    def is_glue(self) -> bool:
        """Of a kind that the runtime inserts by itself."""
        return self.op in _GLUE


def profiled_nodes(kernels: Sequence[Mapping[str, Any]]) -> list[RuntimeNode]:
    """One for each time that a kernel ran. Copying to or from a device is not running on it."""
    return [
        RuntimeNode(
            kernel["name"].removesuffix("_kernel_time"),
            args["op_name"],
            args["provider"],
            tuple(tuple(shape) for each in args.get("output_type_shape", ()) for shape in each.values()),
            tuple(name for each in args.get("output_type_shape", ()) for name in each),
        )
        for kernel in kernels
        if (args := kernel["args"])["op_name"] not in _COPIES
    ]


def assigned_nodes(session: Any) -> list[RuntimeNode]:
    """Empty where the runtime can't say."""
    try:
        parts = session.get_provider_graph_assignment_info()
    except Exception:  # Older builds lack the method, and its errors share no narrower base class.
        return []
    return [RuntimeNode(node.name, node.op_type, part.ep_name) for part in parts for node in part.get_nodes()]


def settled(assigned: Sequence[RuntimeNode], profiled: Sequence[RuntimeNode]) -> list[RuntimeNode]:
    """The assignment sees inside compiled partitions and precedes most fusions, so it is used wherever the
    profile bears it out."""
    ran = {node.name: node for node in profiled}
    if not assigned or _contradicts(profiled, assigned):
        return list(ran.values())
    return [
        replace(node, output_shapes=ran[node.name].output_shapes) if node.name in ran else node
        for node in assigned
    ]


def _contradicts(profiled: Sequence[RuntimeNode], assigned: Sequence[RuntimeNode]) -> bool:
    promised = {node.name: node.on_cpu for node in assigned}
    idle = {node.provider for node in assigned if not node.on_cpu} - {node.provider for node in profiled}
    return (
        bool(idle)
        or any(promised.get(node.name, node.on_cpu) != node.on_cpu for node in profiled)
        # Fusing changes names, but makes no heavier kind of work than there was.
        or _heaviest_on_cpu(profiled) > _heaviest_on_cpu(assigned)
    )


def _heaviest_on_cpu(nodes: Sequence[RuntimeNode]) -> int:
    return max((1 + is_heavy(node.op) for node in nodes if node.on_cpu and not node.is_glue), default=0)
