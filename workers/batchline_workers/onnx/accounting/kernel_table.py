"""Explains a node by the table of kernels that a provider has registered."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import onnx
from onnxruntime.capi import _pybind_state

from batchline_workers.onnx.accounting.ledger import REPLACE, Reason
from batchline_workers.onnx.accounting.operation import Operation, Value, datatype_name

_ELEMENTS = sorted(onnx.helper.get_all_tensor_dtypes())


class KernelTable:
    def __init__(self, provider: str) -> None:
        self._provider = provider

    def reason(self, node: Operation) -> Reason | None:
        """None where the table can't be had."""
        if not self._kernels:
            return None
        domain = "" if node.proto.domain == "ai.onnx" else node.proto.domain
        kernels = self._kernels.get((domain, node.op))
        if not kernels:
            return Reason(f"this device has no kernel for {node.op}")
        try:
            schema = onnx.defs.get_schema(node.op, node.opset, domain)
        except onnx.defs.SchemaError:
            return None
        current = [each for each in kernels if _covers(each.version_range, schema.since_version)]
        if not current:
            versions = sorted({each.version_range[0] for each in kernels})
            nearest = min(versions, key=lambda version: abs(version - node.opset))
            return Reason(
                f"opset {node.opset}; this device has no kernel for that version of {node.op}",
                fix=f"export {{}} at opset {nearest}",
            )
        for parameter, value in _typed_values(node, schema):
            taken = {name for each in current for name in each.type_constraints.get(parameter, ())}
            if taken and _type_name(value.element) not in taken:
                names = [datatype_name(each) for each in _ELEMENTS if _type_name(each) in taken]
                alike = [name for name in names if ("int" in name) == ("int" in value.datatype)]
                nearest_type = next((name for name in alike if name.endswith("32")), None)
                return Reason(
                    f"{value.datatype}; this device takes {node.op} in {', '.join(names)}",
                    fix=f"compute {{}} in {nearest_type}" if nearest_type else REPLACE,
                )
        return Reason(
            f"this device has a kernel for {node.op}, but the runtime chose the CPU, as it does for small "
            "tensors that are there already"
        )

    @cached_property
    def _kernels(self) -> dict[tuple[str, str], list[Any]]:
        kernels = defaultdict(list)
        try:
            for each in _pybind_state.get_registered_ep_kernel_defs(self._provider):
                kernels[each.domain, each.op_name].append(each)
        except Exception:  # It is no public interface, and not every build or provider answers.
            return {}
        return kernels


def _covers(versions: tuple[int, int], since: int) -> bool:
    """A kernel with no last version is for its first alone."""
    first, last = versions
    return first == since or first <= since <= last < 2**31 - 1


def _typed_values(node: Operation, schema: onnx.defs.OpSchema) -> list[tuple[str, Value]]:
    pairs = [*zip(schema.inputs, node.inputs, strict=False), *zip(schema.outputs, node.outputs, strict=False)]
    return [(formal.type_str, value) for formal, value in pairs if value and value.element]


def _type_name(element: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"
