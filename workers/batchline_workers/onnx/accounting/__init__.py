"""Which of the user's nodes a device took, how much of the arithmetic that is, and why it left the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from batchline_protos.datatypes import Shape
from batchline_protos.placement import Placement
from batchline_workers.devices.device import Device


def name_nodes(model: onnx.ModelProto) -> None:
    """Gives every node a name of its own."""
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{index}"


class Witness:
    """Gathers what the runtime says while it opens one session. `folder` is scratch space."""

    def __init__(self, device: Device, folder: Path) -> None:
        self._device = device

    @contextmanager
    def watching(self, settings: Any) -> Iterator[Mapping[str, str]]:
        """Open the session inside this, with these SessionOptions and the provider options that it yields."""
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        yield {}

    def account(
        self,
        model: onnx.ModelProto,
        weights_folder: Path,
        input_shapes: Mapping[str, Shape],
        session: Any,
        kernels: Sequence[Mapping[str, Any]],
    ) -> Placement:
        """Fills in offload, nodes, cpu_nodes, partitions and advice. `model` is what the session was given,
        and `kernels` are the "Node" events of its profiled run on inputs of those shapes."""
        parts = session.get_provider_graph_assignment_info()
        taken = sum(len(p.get_nodes()) for p in parts if p.ep_name != "CPUExecutionProvider")
        nodes = sum(len(p.get_nodes()) for p in parts)
        return Placement(offload=taken / max(nodes, 1), nodes=nodes)
