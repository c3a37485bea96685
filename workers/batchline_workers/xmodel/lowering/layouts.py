"""Where each DPU family keeps a convolution's weights and biases, as offsets from the tensor's address.

A wrong layout gives wrong answers and no error, so only those that were compared byte for byte with an
independent copy of the weights are here. Indices are arrays that broadcast against each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchline_protos.datatypes import Shape
from batchline_protos.errors import SetupError, shown
from batchline_workers.xmodel.graph import Subgraph

Indices: TypeAlias = NDArray[np.intp]
Offsets: TypeAlias = Callable[[Indices, Indices, Indices, Shape], Indices]
"""Given output channels, kernel positions, input channels, and the number of each."""

_RYZEN_AI_FAMILIES = (8, 10)


def _bit(index: Indices, value: int) -> Indices:
    return index // value % 2


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _row_major(output: Indices, position: Indices, input_: Indices, shape: Shape) -> Indices:
    _, positions, inputs = shape
    return (output * positions + position) * inputs + input_


def _halved(output: Indices, position: Indices, input_: Indices, shape: Shape) -> Indices:
    """Each of two registers holds every other group of eight output channels."""
    return _row_major(output // 16 * 8 + output % 8, position, input_, shape)


def _tiles_of_4_by_16(output: Indices, position: Indices, input_: Indices, shape: Shape) -> Indices:
    outputs, positions, inputs = shape
    group = output // 4
    # The two halves of a block of 32 output channels are interleaved, unless the block is incomplete.
    slot = np.where(output < outputs // 32 * 32, group // 8 * 8 + group % 4 * 2 + _bit(group, 4), group)
    tile: Indices = (slot * positions + position) * _blocks(inputs, 16) + input_ // 16
    return 64 * tile + 16 * (output % 4) + input_ % 16


def _tiles_of_32_by_32(output: Indices, position: Indices, input_: Indices, shape: Shape) -> Indices:
    _, positions, inputs = shape
    tile = (output // 32 * _blocks(inputs, 32) + input_ // 32) * positions + position
    by_output = output % 8 + 16 * _bit(output, 16) + 512 * _bit(output, 8)
    by_input = 8 * (input_ % 2) + 32 * _bit(input_, 16) + 64 * (input_ // 2 % 8)
    return 1024 * tile + by_output + by_input


def _biases_of_32(output: Indices) -> Indices:
    return 256 * (output // 32) + 32 + output % 8 + 16 * _bit(output, 16) + 128 * _bit(output, 8)


def _banks_of_64(output: Indices, position: Indices, input_: Indices, shape: Shape) -> Indices:
    _, positions, inputs = shape
    bank = _bit(input_, 8) + 2 * _bit(output, 4) + 4 * _bit(output, 2) + 8 * _bit(output, 8)
    bank = bank + 32 * _bit(output, 16) + 64 * _bit(output, 32)
    line = (bank * positions + position) * _blocks(inputs, 64) + input_ // 64
    by_input = 2 * (input_ % 4) + 8 * _bit(input_, 16) + 16 * _bit(input_, 32) + 32 * _bit(input_, 4)
    return 64 * line + output % 2 + by_input


def _biases_of_64(output: Indices) -> Indices:
    return output % 8 + 8 * _bit(output, 16) + 16 * _bit(output, 32) + 32 * _bit(output, 8)


def _one_bank_set(shape: Shape) -> bool:
    outputs, positions, inputs = shape
    return outputs <= 64 and (inputs <= 64 or positions == 1)


@dataclass(frozen=True)
class Layout:
    weights: Offsets
    biases: Callable[[Indices], Indices] = lambda output: output
    register: Callable[[Indices], Indices] = np.zeros_like
    """For each output channel, how many registers after the tensor's own its weights lie."""
    covers: Callable[[Shape], bool] = lambda shape: True
    is_plain: bool = False
    """Then it also holds for depthwise convolutions and for those that feed `tile-fix`. In tiles, the
    first have never been seen, and the second are known to be padded and ordered differently."""
    folds_width: bool = False
    """With `channel_augmentation`, a row of the kernel counts as one position with more input channels."""
    shifts_biases: bool = False
    """The compiler is known to shift biases that are too fine, and to leave their fix point as it was."""


_ZDX8G = Layout(_row_major, is_plain=True, shifts_biases=True)
_VDX8G_C32 = Layout(_tiles_of_4_by_16, folds_width=True, shifts_biases=True)

# By the fingerprint's top two bytes: the family and the version of its instruction set.
_LAYOUTS = {
    (1, 0): _ZDX8G,
    (1, 1): _ZDX8G,
    (2, 2): Layout(_halved, register=lambda output: _bit(output, 8)),  # DPUCAHX8H
    (5, 1): Layout(_banks_of_64, _biases_of_64, covers=_one_bank_set, folds_width=True),  # DPUCVDX8H
    (6, 2): _VDX8G_C32,
    (6, 3): _VDX8G_C32,
    (9, 1): Layout(_tiles_of_32_by_32, _biases_of_32, folds_width=True),  # DPUCV2DX8G
}


def refuse_ryzen_ai(subgraph: Subgraph) -> None:
    """Neither the CPU nor VART can run what that compiler leaves in its cache."""
    if subgraph.fingerprint >> 56 in _RYZEN_AI_FAMILIES:
        raise SetupError("it is a Ryzen AI cache file; serve the ONNX model that it was compiled from")


def layout_of(subgraph: Subgraph) -> Layout:
    refuse_ryzen_ai(subgraph)
    family, version = divmod(subgraph.fingerprint >> 48, 256)
    layout = _LAYOUTS.get((family, version))
    if layout is None or (layout is _VDX8G_C32 and "_C32B" not in subgraph.target):
        raise SetupError(
            f"the weight layout of {shown(subgraph.target)} (fingerprint {subgraph.fingerprint:#x}) has not "
            "been verified, so it can't run on the CPU; serve the quantized xmodel that it was compiled from"
        )
    return layout
