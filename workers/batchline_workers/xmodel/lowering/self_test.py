"""Finds out which of ONNX Runtime's integer kernels are exact on this CPU.

Without VNNI, x86 adds pairs of uint8 * int8 products in 16 bits, which saturate. That spares depthwise
kernels, inputs below 128 and uint8 weights, so each kind of layer is tried by itself.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchline_protos.datatypes import Array
from batchline_protos.errors import SetupError
from batchline_workers.onnx.session import Session, open_on_cpu, session_settings
from batchline_workers.xmodel.lowering import integer_path
from batchline_workers.xmodel.lowering.activations import LINEAR, RELU
from batchline_workers.xmodel.lowering.formats import HIGHEST, LOWEST, dpu_round
from batchline_workers.xmodel.lowering.layer import Layer
from batchline_workers.xmodel.lowering.windows import Window
from batchline_workers.xmodel.lowering.writer import INT8, UINT8, Dtype, Value, Writer

# The runtime has one set of kernels for channels that fill its vectors, and another for the rest.
_CHANNELS = (32, 7)
_SIDE = 6
_WEIGHT_TYPES: tuple[Dtype, ...] = (INT8, UINT8)
"""The faster comes first."""


class Kind(NamedTuple):
    grouped: bool
    non_negative_input: bool


_KINDS = [Kind(*flags) for flags in product((False, True), repeat=2)]


@dataclass(frozen=True)
class Kernels:
    """The integer kernels that may be used. By default, none."""

    weight_types: Mapping[Kind, Dtype] = field(default_factory=dict)
    can_add: bool = False

    def __str__(self) -> str:
        types = [self.weight_types.get(kind) for kind in _KINDS]
        used = [
            name for dtype, name in ((INT8, "int8"), (UINT8, "uint8"), (None, "float32")) if dtype in types
        ]
        path = "integer" if self.weight_types else "float"
        return f"{path} kernels, {' and '.join(used)} weights"


@cache
def exact_kernels() -> Kernels:
    weight_types: dict[Kind, Dtype] = {}
    for kind, weight_type in product(_KINDS, _WEIGHT_TYPES):
        if kind not in weight_types and _convolves_exactly(kind, weight_type):
            weight_types[kind] = weight_type
    return Kernels(weight_types, _adds_exactly())


def _convolves_exactly(kind: Kind, weight_type: Dtype) -> bool:
    trial = _Trial()
    for image, layer in _hard_layers(kind):
        source = trial.input(image, kind.non_negative_input)
        trial.expect(
            integer_path.convolve(trial.writer, source, layer, weight_type), _convolved(image, layer)
        )
    return trial.passes()


def _adds_exactly() -> bool:
    trial = _Trial()
    left, right = np.indices((1, 1, HIGHEST + 1, HIGHEST + 1))[2:]
    first, second = trial.input(left, True), trial.input(right, True)
    finest = integer_path.ADDEND_SHIFTS[0]
    for shifts in ((-1, -1), (finest, 0), (1, finest)):
        result = integer_path.add(trial.writer, list(zip((first, second), shifts, strict=True)), RELU, 0)
        trial.expect(result, dpu_round(left * 2.0 ** shifts[0] + right * 2.0 ** shifts[1]))
    return trial.passes()


def _hard_layers(kind: Kind) -> Iterator[tuple[Array, Layer]]:
    """Extreme inputs and weights make products saturate. Where the input is zero the bias is the whole
    sum, and lies on or just under a tie, at the shift that leaves the least room between the two."""
    random = np.random.default_rng(0)
    shift = integer_path.SHIFTS[-1]
    for channels, side in product(_CHANNELS, (3, 5) if kind.grouped else (3, 1)):
        lowest = 0 if kind.non_negative_input else LOWEST
        image = random.choice([lowest, 1, HIGHEST, HIGHEST], (1, channels, _SIDE, _SIDE))
        image[:, :, :3] = 0
        weights = random.choice(
            [LOWEST, -3, HIGHEST], (channels, 1 if kind.grouped else channels, side, side)
        )
        ties = (np.linspace(LOWEST, HIGHEST - 1, channels).round() + 0.5) * 2**shift
        bias = ties - (np.arange(channels) % 3 == 1)
        window = Window((side, side), pads=(side // 2,) * 4)
        groups = channels if kind.grouped else 1
        yield image, Layer(weights.astype(np.int8), bias, shift, window, LINEAR, 0, groups)


def _convolved(image: Array, layer: Layer) -> Array:
    pad = layer.window.pads[0]
    padded = np.pad(image, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, layer.window.kernel, axis=(2, 3))
    sums = np.einsum("noyxhw,oihw->noyx" if layer.groups > 1 else "niyxhw,oihw->noyx", windows, layer.weights)
    return dpu_round((sums + layer.bias[:, None, None]) / 2**layer.shift)


class _Trial:
    """A model under construction, with inputs for it and the outputs that they should give."""

    def __init__(self) -> None:
        self.writer = Writer()
        self._inputs: dict[str, Array] = {}
        self._expected: dict[str, Array] = {}

    def input(self, image: Array, non_negative: bool) -> Value:
        value = Value(f"input{len(self._inputs)}", INT8, 0, channels_first=True, non_negative=non_negative)
        self.writer.declare_input(value, image.shape)
        self._inputs[value.name] = image.astype(np.int8)
        return value

    def expect(self, value: Value, expected: Array) -> None:
        name = f"output{len(self._expected)}"
        self.writer.declare_output(name, self.writer.converted(value, INT8), expected.shape)
        self._expected[name] = expected

    def passes(self) -> bool:
        try:
            session = Session(
                open_on_cpu(self.writer.finish().SerializeToString(), session_settings(Path(), threads=1)),
                bf16_twins={},
            )
        except SetupError:  # This build of the runtime lacks the kernel.
            return False
        outputs = session.run(self._inputs, list(self._expected))
        return all(np.array_equal(outputs[name], expected) for name, expected in self._expected.items())
