"""Reads an xmodel file into a Graph, trusting nothing in it."""

import math
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from batchline_protos.errors import SetupError, shown
from batchline_protos.schemas import message_class
from batchline_workers.xmodel.graph import INPUT_TYPES, Graph, Op, Subgraph, Tensor

MAX_TENSOR_ELEMENTS = 1 << 27
_MAX_RANK = 8
_MAX_TYPE_LENGTH = 200
_RNN_SHAPE = [2**31 - 1]


def read_xmodel(path: Path) -> Graph:
    """Raises SetupError. Every shape in the result is of a size that may be allocated."""
    content = path.read_bytes()
    if not content:
        raise SetupError("the file is empty")
    try:
        stored = message_class("xmodel.Graph").FromString(content)
    except DecodeError:
        raise SetupError(
            "it is not a whole xmodel: the file is truncated, damaged or of another format"
        ) from None
    # The root comes after the ops, so a file that was cut between two fields has none.
    if not (stored.ops and stored.HasField("root")):
        raise SetupError("it is not a whole xmodel: the file is truncated, or holds no graph")
    if any(op.type in INPUT_TYPES and op.output.shape == _RNN_SHAPE for op in stored.ops):
        raise SetupError("it is an RNN xmodel, which holds no graph and needs AMD's RNN runtime")
    ops = _read_ops(stored.ops)
    subgraphs = tuple(_subgraph(child, ops) for child in stored.root.children)
    graph = Graph(stored.name, tuple(ops.values()), subgraphs, _attributes(stored))
    if not (graph.inputs and graph.outputs):
        raise SetupError("its graph has no input or no output")
    return graph


def _read_ops(stored_ops: Any) -> dict[str, Op]:
    by_name = {op.name: op for op in stored_ops}
    if not len(stored_ops) == len(by_name) == len({op.output.name for op in stored_ops}):
        raise SetupError("it is damaged: two ops or tensors have the same name")
    order: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for op in stored_ops:
        order.add(op.name, *(name for argument in op.arguments for name in argument.ops))
    try:
        names = list(order.static_order())
    except CycleError:
        raise SetupError("it is damaged: its ops form a cycle") from None
    ops: dict[str, Op] = {}
    for name in names:
        if name not in by_name:
            raise SetupError(f"it is damaged: it refers to an op {shown(name)} that it doesn't hold")
        op = by_name[name]
        if not (op.type.isprintable() and 0 < len(op.type) < _MAX_TYPE_LENGTH):
            raise SetupError(f"it is damaged: an op has the type {shown(op.type)}")
        arguments = {
            each.role: tuple(ops[source] for source in each.ops) for each in op.arguments if each.ops
        }
        ops[name] = Op(name, op.type, _tensor(op.output), _attributes(op), arguments)
    return ops


def _tensor(stored: Any) -> Tensor:
    shape = tuple(stored.shape)
    if len(shape) > _MAX_RANK or not 0 < math.prod(shape) <= MAX_TENSOR_ELEMENTS:
        raise SetupError(
            f"tensor {shown(stored.name)} has shape {shown(list(shape))}; a tensor may have 1 to "
            f"{MAX_TENSOR_ELEMENTS} elements, on up to {_MAX_RANK} axes"
        )
    attributes = _attributes(stored)
    fix_point = attributes.get("fix_point", 0)
    if not (isinstance(fix_point, int) and abs(fix_point) < 64):
        raise SetupError(f"it is damaged: tensor {shown(stored.name)} has the fix point {shown(fix_point)}")
    return Tensor(stored.name, shape, stored.type_code, stored.bit_width, attributes)


def _subgraph(stored: Any, ops: Mapping[str, Op]) -> Subgraph:
    names = set(_op_names(stored))
    attributes = _attributes(stored)
    if not (names <= ops.keys() and isinstance(attributes.get("dpu_fingerprint", 0), int)):
        raise SetupError(f"it is damaged: subgraph {shown(stored.name)} doesn't match the graph")
    own = tuple(op for name, op in ops.items() if name in names)
    return Subgraph(stored.name, str(attributes.get("device", "CPU")), own, attributes)


def _op_names(stored: Any) -> Iterator[str]:
    yield from stored.ops
    for child in stored.children:
        yield from _op_names(child)


def _attributes(holder: Any) -> dict[str, Any]:
    kinds = {name: value.WhichOneof("kind") for name, value in holder.attributes.items()}
    return {name: _plain(getattr(holder.attributes[name], kind)) for name, kind in kinds.items() if kind}


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return _plain(value.value)  # type: ignore[attr-defined]
    if isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value]
