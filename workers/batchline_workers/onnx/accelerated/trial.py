"""Inputs, with the CPU's answer to them, that a device must match."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from batchline_protos.datatypes import DATATYPES, FLOATS, Array, Shape, Tensors
from batchline_protos.facts import Padding
from batchline_protos.padding import shortened


@dataclass(frozen=True)
class Trial:
    inputs: Tensors
    expected: Tensors
    """Where rows are independent, each was run alone, and without the padding that it has in `inputs`."""
    padding: Padding | None = None
    length: int = 0
    steps: Mapping[str, float] = field(default_factory=dict)
    """For each quantized output, the distance between two of its values."""
    rows: int = 1
    """How many of them may belong to different callers."""

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: tensor.shape for name, tensor in self.inputs.items()}

    def beside_extremes(self) -> Iterator[Tensors]:
        """The inputs with a huge or NaN last row, which spoils the others if they share a scale."""
        floats = [name for name, tensor in self.inputs.items() if DATATYPES[tensor.dtype] in FLOATS]
        for extreme in (3e4, np.nan) if floats and self.rows > 1 else ():
            changed = {name: self.inputs[name].copy() for name in floats}
            for tensor in changed.values():
                tensor[-1] = extreme
            yield self.inputs | changed

    def errors(self, outputs: Tensors, *, but_last_row: bool = False) -> dict[str, float]:
        """Each output's largest difference, relative to its largest magnitude."""
        if self.padding:
            outputs = shortened(outputs, self.padding, self.length)
        if but_last_row:
            outputs = {
                name: np.concatenate([outputs[name][:-1], own[-1:]]) for name, own in self.expected.items()
            }
        return {name: _error(expected, outputs.get(name)) for name, expected in self.expected.items()}

    def allowed_error(self, output: str, tolerance: float) -> float:
        """No output can be nearer than its own last digit."""
        expected = self.expected[output]
        if output in self.steps:
            return max(tolerance, 1.001 * self.steps[output] / _magnitude(expected))
        return max(tolerance, float(np.finfo(np.float16).eps)) if expected.dtype == np.float16 else tolerance


def _error(expected: Array, actual: Array | None) -> float:
    if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.hasobject:
        return 0 if (expected == actual).all() else math.inf
    wanted, got = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(wanted)
    if not (np.isfinite(got[finite]).all() and np.array_equal(wanted[~finite], got[~finite], equal_nan=True)):
        return math.inf
    return float(np.abs(got[finite] - wanted[finite]).max(initial=0)) / _magnitude(expected)


def _magnitude(tensor: Array) -> float:
    values = np.abs(tensor.astype(np.float64))
    return float(values[np.isfinite(values)].max(initial=0)) or 1.0
