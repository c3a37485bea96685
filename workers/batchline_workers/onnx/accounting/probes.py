"""Finds out why a device refused a node, by offering it variations as models of one node."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto, helper

from batchline_workers.devices.device import Device
from batchline_workers.onnx.accounting.arithmetic import arithmetic
from batchline_workers.onnx.accounting.evidence import RECORD_ASSIGNMENT, assigned_nodes
from batchline_workers.onnx.accounting.ledger import Reason
from batchline_workers.onnx.accounting.operation import Operation, Value, datatype_name
from batchline_workers.onnx.session import session_settings

_MAX_PROBES = 24
_MAX_SECONDS = 2.0
_MAX_ARITHMETIC = 1 << 26
_RANK_THAT_ALL_TAKE = 4
_SUBSTITUTES: Mapping[int, tuple[int, ...]] = {
    TensorProto.FLOAT: (),
    TensorProto.INT64: (TensorProto.INT32, TensorProto.FLOAT),
}


class Probes:
    """Once its budget is spent, it answers only what it has already found out."""

    def __init__(self, device: Device, folder: Path) -> None:
        self._device = device
        self._folder = folder
        self._answers: dict[bytes, bool] = {}
        self._seconds = 0.0

    def reason(self, node: Operation) -> Reason | None:
        return self._by_rank(node) or self._by_datatype(node)

    def _by_rank(self, node: Operation) -> Reason | None:
        rank = max((len(value.shape) for value in (*node.operands, *node.outputs)), default=0)
        if rank <= _RANK_THAT_ALL_TAKE or self._takes_rank(rank) is not False:
            return None
        for limit in range(rank - 1, _RANK_THAT_ALL_TAKE - 1, -1):
            if self._takes_rank(limit):
                return Reason(
                    f"rank {rank}; this device takes up to {limit}",
                    fix=f"merge axes to bring {{}} down to rank {limit}",
                )
        return None

    def _takes_rank(self, rank: int) -> bool | None:
        x, y = (Value(name, (2,) * rank, TensorProto.FLOAT) for name in "xy")
        add = Operation(helper.make_node("Add", ["x", "x"], ["y"]), 17, [x, x], outputs=[y])
        return self._takes(_alone(add, {}))

    def _by_datatype(self, node: Operation) -> Reason | None:
        if node.bodies or not all(value.element for value in (*node.operands, *node.outputs)):
            return None
        if arithmetic(node) > _MAX_ARITHMETIC:
            return None
        for element in dict.fromkeys(value.element for value in node.operands):
            for other in _SUBSTITUTES.get(element, (TensorProto.FLOAT,)):
                if self._takes(_alone(node, {element: other})) and self._takes(_alone(node, {})) is False:
                    return Reason(
                        f"{datatype_name(element)}; this device takes {node.op} in {datatype_name(other)}",
                        fix=f"compute {{}} in {datatype_name(other)}",
                    )
        return None

    def _takes(self, model: bytes) -> bool | None:
        """None if it can't be asked."""
        if model not in self._answers and len(self._answers) < _MAX_PROBES and self._seconds < _MAX_SECONDS:
            started = time.monotonic()
            self._answers[model] = self._offer(model)
            self._seconds += time.monotonic() - started
        return self._answers.get(model)

    def _offer(self, model: bytes) -> bool:
        settings = session_settings(self._folder, threads=1)
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.add_session_config_entry(RECORD_ASSIGNMENT, "1")
        try:
            nodes = assigned_nodes(self._device.open(model, settings))
        except Exception:  # Whatever can't be opened isn't taken.
            return False
        return bool(nodes) and not any(node.on_cpu for node in nodes)


def _alone(node: Operation, substitutes: Mapping[int, int]) -> bytes:
    """Its tensors are renamed, so that nodes which are alike make the same model."""
    inputs = {f"in{index}": value for index, value in enumerate(node.inputs) if value}
    outputs = {f"out{index}": value for index, value in enumerate(node.outputs)}
    names = [f"in{index}" if value else "" for index, value in enumerate(node.inputs)]
    proto = helper.make_node(node.op, names, list(outputs), domain=node.proto.domain)
    proto.attribute.extend(node.proto.attribute)
    declared = partial(_declared, substitutes=substitutes)
    graph = helper.make_graph([proto], "probe", declared(inputs), declared(outputs))
    opsets = [helper.make_opsetid(node.proto.domain, node.opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def _declared(values: Mapping[str, Value], substitutes: Mapping[int, int]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, substitutes.get(value.element, value.element), value.shape)
        for name, value in values.items()
    ]
