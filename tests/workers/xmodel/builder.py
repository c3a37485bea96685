"""Writes small xmodel files. Every method that adds an op returns it, to be passed to the next.

    model = Builder()
    image = model.input("image", (1, 8, 8, 3), fix_point=6)
    with model.dpu():
        scores = model.download(model.conv(model.upload(image), weights, bias, fix_point=4))
    model.fix2float(scores, name="scores")
    model.save(path)

Ops outside `dpu()` go into CPU subgraphs. `Builder(compiled=False)` writes no subgraphs, as the quantizer.
A `name` is the tensor's; the op's own differs, as in real files. Attributes may be edited until `save`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from batchline_protos.schemas import message_class
from batchline_workers.xmodel.graph import Graph
from batchline_workers.xmodel.reader import read_xmodel

B4096 = {"dpu_name": "DPUCZDX8G_ISA1_B4096", "dpu_fingerprint": 0x101000056010407}
RUNNERS = {"run": "libvart-dpu-runner.so", "ref": "libvart-cpu-runner.so", "sim": "libvart-sim-runner.so"}
_FIXED, _FLOAT = (2, 8), (4, 32)


@dataclass(eq=False)
class Node:
    type: str
    name: str
    shape: tuple[int, ...]
    arguments: dict[str, list["Node"]]
    attributes: dict[str, Any]
    tensor_attributes: dict[str, Any]
    type_code_and_width: tuple[int, int]

    @property
    def fix_point(self) -> int | None:
        return self.tensor_attributes.get("fix_point")


@dataclass(eq=False)
class Section:
    """A subgraph."""

    attributes: dict[str, Any]
    nodes: list[Node] = field(default_factory=list)


class Builder:
    def __init__(self, *, compiled: bool = True) -> None:
        self.attributes: dict[str, Any] = {}
        self.nodes: list[Node] = []
        self.sections: list[Section] = []
        self._compiled = compiled
        self._dpu: Section | None = None

    @contextmanager
    def dpu(self, **attributes: Any) -> Iterator[Section]:
        """Keywords replace the subgraph's attributes, such as `dpu_name`, `dpu_fingerprint` and `runner`."""
        defaults = {"device": "DPU", **B4096, "runner": RUNNERS, "reg_id_to_parameter_value": {"REG_0": b""}}
        self._dpu = Section(defaults | attributes)
        self.sections.append(self._dpu)
        yield self._dpu
        self._dpu = None

    def op(
        self,
        op_type: str,
        inputs: Node | Sequence[Node] | Mapping[str, Sequence[Node]],
        shape: Sequence[int] | None = None,
        /,
        fix_point: int | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> Node:
        """Any op, custom ones included. The result is float unless it has a fix point, and has the first
        input's shape unless another is given."""
        if not isinstance(inputs, Mapping):
            inputs = {"input": [inputs] if isinstance(inputs, Node) else inputs}
        node = Node(
            op_type,
            name or f"{op_type}_{len(self.nodes)}",
            tuple(inputs["input"][0].shape if shape is None else shape),
            {role: list(nodes) for role, nodes in inputs.items()},
            attributes,
            {} if fix_point is None else _format(fix_point),
            _FLOAT if fix_point is None else _FIXED,
        )
        self.nodes.append(node)
        self._section_for(op_type).nodes.append(node)
        return node

    def input(self, name: str, shape: Sequence[int], fix_point: int | None = None) -> Node:
        return self.op("data" if fix_point is None else "data-fix", {}, shape, fix_point, name)

    def constant(self, value: Any, fix_point: int | None = None) -> Node:
        """Float, or int8 if it has a fix point. Inside `dpu()` the bytes go into the blob, row-major."""
        array = np.asarray(value, np.float32 if fix_point is None else np.int8)
        node = self.op("const" if fix_point is None else "const-fix", {}, array.shape, fix_point)
        node.attributes["data"] = b"" if self._dpu else array.tobytes()
        if self._dpu:
            blobs = self._dpu.attributes["reg_id_to_parameter_value"]
            node.tensor_attributes |= {"reg_id": 0, "ddr_addr": len(blobs["REG_0"])}
            blobs["REG_0"] += array.tobytes()
        return node

    def conv(
        self,
        source: Node,
        weights: Any,
        bias: Any = None,
        *,
        fix_point: int,
        weights_fix_point: int = 6,
        bias_fix_point: int = 6,
        op_type: str = "conv2d-fix",
        **attributes: Any,
    ) -> Node:
        """Weights are int8 OHWI, or 1HWC for "depthwise-conv2d-fix". Pairs are [width, height]."""
        arguments = {"input": [source], "weights": [self.constant(weights, weights_fix_point)]}
        if bias is not None:
            arguments["bias"] = [self.constant(bias, bias_fix_point)]
        outputs, height, width, inputs = np.shape(weights)
        attributes = _window([width, height]) | {"nonlinear": "NONE"} | attributes
        sizes = _window_counts(source, attributes, transposed=op_type.startswith("transposed"))
        channels = inputs if op_type.startswith("depthwise") else outputs
        return self.op(op_type, arguments, (source.shape[0], *sizes, channels), fix_point, **attributes)

    def pool(self, source: Node, kind: str, kernel: list[int], *, fix_point: int, **attributes: Any) -> Node:
        """`kind` is MAX or AVG."""
        attributes = _window(kernel) | {"type": kind} | attributes
        shape = (source.shape[0], *_window_counts(source, attributes), source.shape[3])
        return self.op("pool-fix", source, shape, fix_point, **attributes)

    def upload(self, source: Node, name: str | None = None) -> Node:
        return self.op("upload", source, fix_point=source.fix_point, name=name)

    def download(self, source: Node, name: str | None = None) -> Node:
        return self.op("download", source, fix_point=source.fix_point, name=name)

    def fix2float(self, source: Node, name: str | None = None) -> Node:
        node = self.op("fix2float", source, name=name)
        node.attributes |= _format(source.fix_point)
        return node

    def float2fix(self, source: Node, fix_point: int, name: str | None = None, **attributes: Any) -> Node:
        node = self.op("float2fix", source, fix_point=fix_point, name=name)
        node.attributes |= _format(fix_point) | attributes
        return node

    def fix(self, source: Node, fix_point: int, name: str | None = None, **attributes: Any) -> Node:
        """Rounds to fixed point and back, as between the float ops of a quantized-only file."""
        node = self.op("fix", source, name=name)
        node.attributes |= _format(fix_point) | attributes
        return node

    def serialize(self) -> bytes:
        graph = message_class("xmodel.Graph")(name="built")
        _store(graph, self.attributes)
        for node in self.nodes:
            op = graph.ops.add(name=_op_name(node), type=node.type)
            for role, sources in node.arguments.items():
                op.arguments.add(role=role, ops=map(_op_name, sources))
            op.output.name = node.name
            op.output.shape.extend(node.shape)
            op.output.type_code, op.output.bit_width = node.type_code_and_width
            _store(op, node.attributes)
            _store(op.output, node.tensor_attributes)
        graph.root.name = "root"
        if not self._compiled:
            graph.root.ops.extend(map(_op_name, self.nodes))
        for index, section in enumerate(self.sections if self._compiled else ()):
            child = graph.root.children.add(name=f"subgraph_{index}", ops=map(_op_name, section.nodes))
            _store(child, section.attributes)
        return graph.SerializeToString()

    def save(self, path: Path) -> Path:
        path.write_bytes(self.serialize())
        return path

    def read(self, folder: Path) -> Graph:
        """The graph, as read back from a file in `folder`."""
        return read_xmodel(self.save(folder / "model.xmodel"))

    def _section_for(self, op_type: str) -> Section:
        if self._dpu:
            return self._dpu
        device = "USER" if op_type in ("data", "data-fix") else "CPU"
        if device == "USER" or not self.sections or self.sections[-1].attributes["device"] != device:
            self.sections.append(Section({"device": device}))
        return self.sections[-1]


def _op_name(node: Node) -> str:
    return f"{node.name}/op"


def _format(fix_point: int | None) -> dict[str, Any]:
    return {"fix_point": fix_point, "bit_width": 8, "if_signed": True, "round_mode": "DPU_ROUND"}


def _window(kernel: list[int]) -> dict[str, Any]:
    return {"kernel": kernel, "stride": [1, 1], "pad": [0, 0, 0, 0]}


def _window_counts(source: Node, attributes: Mapping[str, Any], transposed: bool = False) -> list[int]:
    """The height and width of the result."""
    counts = []
    for size, at in zip(source.shape[1:3], (1, 0), strict=True):
        span = (attributes["kernel"][at] - 1) * attributes.get("dilation", [1, 1])[at] + 1
        stride, padding = attributes["stride"][at], sum(attributes["pad"][2 * at : 2 * at + 2])
        grown, shrunk = (size - 1) * stride + span - padding, (size + padding - span) // stride + 1
        counts.append(grown if transposed else shrunk)
    return counts


def _store(holder: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        stored = holder.attributes[name]
        match value:
            case bool():
                stored.bool_value = value
            case int() if value >= 1 << 31:
                stored.uint64_value = value
            case int():
                stored.int32_value = value
            case float():
                stored.float_value = value
            case str():
                stored.string_value = value
            case bytes():
                stored.blob.value = value
            case dict():
                for key, item in value.items():
                    if isinstance(item, bytes):
                        stored.blob_map.value[key].value = item
                    else:
                        (stored.string_map if isinstance(item, str) else stored.int32_map).value[key] = item
            case _:
                kinds = {str: stored.strings, float: stored.floats, int: stored.int32s}
                listed = kinds[type(value[0]) if value else int]
                listed.SetInParent()
                listed.value.extend(value)
