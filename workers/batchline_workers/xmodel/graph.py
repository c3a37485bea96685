"""An xmodel's graph, as plain objects. They compare by identity."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from batchline_protos.datatypes import Shape

INPUT_TYPES = frozenset({"data", "data-fix"})
CONSTANT_TYPES = frozenset({"const", "const-fix"})


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    """With the batch that the file was made for, which is nearly always 1."""
    type_code: int
    bit_width: int
    attributes: Mapping[str, Any] = field(repr=False)

    @property
    def datatype(self) -> str | None:
        """INT8 for fixed point, FP32, INT32, or None for anything else. Toolchain 1.1 stored no widths."""
        return _DATATYPES.get((self.type_code, self.bit_width))

    @property
    def fix_point(self) -> int | None:
        """A stored integer q means q * 2 ** -fix_point."""
        return self.attributes.get("fix_point") if self.datatype == "INT8" else None


_DATATYPES = {(2, 8): "INT8", (0, 0): "INT8", (4, 32): "FP32", (8, 0): "FP32", (0, 32): "INT32"}


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    type: str
    output: Tensor
    attributes: Mapping[str, Any] = field(repr=False)
    arguments: Mapping[str, tuple[Op, ...]] = field(repr=False)
    """The producing ops, by role, in the file's order."""

    @property
    def operands(self) -> list[Op]:
        return [op for producers in self.arguments.values() for op in producers]


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A child of the root. `device` is USER for an input, DPU or CPU."""

    name: str
    device: str
    ops: tuple[Op, ...] = field(repr=False)
    attributes: Mapping[str, Any] = field(repr=False)

    @property
    def target(self) -> str:
        return str(self.attributes.get("dpu_name", "an unnamed DPU"))

    @property
    def described_target(self) -> str:
        return f"{self.target} (fingerprint {self.fingerprint:#x})"

    @property
    def fingerprint(self) -> int:
        return int(self.attributes.get("dpu_fingerprint", 0))


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    ops: tuple[Op, ...] = field(repr=False)
    """Every op comes after its operands."""
    subgraphs: tuple[Subgraph, ...]
    """In the file's order. Empty if the model is quantized but not compiled."""
    attributes: Mapping[str, Any] = field(repr=False)

    @property
    def inputs(self) -> list[Op]:
        return [op for op in self.ops if op.type in INPUT_TYPES]

    @property
    def outputs(self) -> list[Op]:
        used = {operand for op in self.ops for operand in op.operands}
        return [op for op in self.ops if not (op in used or op in self.static or op.type in INPUT_TYPES)]

    @property
    def dpu_subgraphs(self) -> list[Subgraph]:
        return [subgraph for subgraph in self.subgraphs if subgraph.device == "DPU"]

    @cached_property
    def static(self) -> set[Op]:
        """The constants, and whatever is computed from nothing else."""
        static: set[Op] = set()
        for op in self.ops:
            if op.type not in INPUT_TYPES and static.issuperset(op.operands):
                static.add(op)
        return static

    def boundary(self, ops: Collection[Op]) -> tuple[list[Op], list[Op]]:
        """The ops outside whose results `ops` need, and those inside whose results are needed outside.
        Static ops are in neither: whoever needs one works it out at load."""
        inside = set(ops)
        needed = {operand for op in self.ops if op not in inside for operand in op.operands} | {*self.outputs}
        taken = dict.fromkeys(operand for op in ops for operand in op.operands if operand not in inside)
        return [op for op in taken if op not in self.static], [
            op for op in ops if op in needed and op not in self.static
        ]
