"""Says why a node is on the CPU, from the best source that there is."""

from collections.abc import Mapping
from pathlib import Path

from batchline_workers.devices.device import Device
from batchline_workers.onnx.accounting.attribution import Seat
from batchline_workers.onnx.accounting.kernel_table import KernelTable
from batchline_workers.onnx.accounting.ledger import Reason
from batchline_workers.onnx.accounting.operation import Operation
from batchline_workers.onnx.accounting.probes import Probes

HARMLESS = Reason("it only works out shapes or constants, which is harmless on the CPU", fix="")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


class Reasons:
    """`on_cpu` has the nodes to explain, and `refusals` the provider's own words, by the runtime's names."""

    def __init__(
        self,
        device: Device,
        on_cpu: Mapping[Operation, Seat],
        refusals: Mapping[str, str],
        probe_folder: Path | None,
    ) -> None:
        self._on_cpu = on_cpu
        self._refusals = refusals
        self._needs_fixed_shapes = device.provider.static_shapes
        table = device.provider.kernel_table
        self._table = KernelTable(table) if table else None
        self._probes = Probes(device, probe_folder) if probe_folder else None

    def of(self, node: Operation) -> Reason:
        return (
            self._fused(node)
            or self._stated(node)
            or self._unfixed_shape(node)
            or (self._table.reason(node) if self._table else self._carried_along(node))
            or (self._probes.reason(node) if self._probes else None)
            or Reason(f"the device gave no reason; its inputs are {_described(node)}")
        )

    def _fused(self, node: Operation) -> Reason | None:
        host = self._on_cpu[node].host
        return Reason(f"fused into {_named(host)}, which is on the CPU", culprit=host.name) if host else None

    def _stated(self, node: Operation) -> Reason | None:
        words = self._refusals.get(self._on_cpu[node].node.name)
        if not words or self._unfixed_shape(node):
            return None
        served = self._quantized_for(node)
        return Reason(words, inferred=False, culprit=served.name if served else "")

    def _unfixed_shape(self, node: Operation) -> Reason | None:
        source = next((value.sized_by for value in node.outputs if value.sized_by), None)
        if not (source and self._needs_fixed_shapes):
            return None
        whose = "its output's shape" if source is node else f"it follows {_named(source)}, whose shape"
        return Reason(
            f"{whose} depends on the data; this device needs fixed shapes",
            fix="give {} a result of fixed size, or move it out of the model",
            culprit=source.name,
        )

    def _carried_along(self, node: Operation) -> Reason | None:
        """A compiler takes or leaves a subgraph whole, and a quantized operator with its conversions."""
        outermost = node
        while outermost.owner in self._on_cpu and outermost.owner:
            outermost = outermost.owner
        if outermost is not node:
            return Reason(f"inside {_named(outermost)}, which is on the CPU", culprit=outermost.name)
        if served := self._quantized_for(node):
            return Reason(f"it converts for {_named(served)}, which is on the CPU", culprit=served.name)
        return None

    def _quantized_for(self, node: Operation) -> Operation | None:
        if node.op not in _QUANTIZERS:
            return None
        beside = node.producers if node.op == "QuantizeLinear" else [*node.consumers, *node.producers]
        return next((each for each in beside if each in self._on_cpu and each.op not in _QUANTIZERS), None)


def _named(node: Operation) -> str:
    return f"{node.op} {node.name!r}"


def _described(node: Operation) -> str:
    kinds = dict.fromkeys(f"{value.datatype} {list(value.shape)}" for value in node.operands)
    return ", ".join(kinds) or "none"
