"""Adds rows or positions to inputs without changing any answer, and takes them off the outputs again."""

import numpy as np

from batchline_protos.datatypes import DATATYPES, FLOATS, Array, Tensors
from batchline_protos.facts import Padding


def filled(inputs: Tensors, rows: int) -> Tensors:
    """Copies of a real row are valid input to any model. Zeros may not be."""
    return {name: tensor.take(range(rows), axis=0, mode="clip") for name, tensor in inputs.items()}


def hides_padding(mask: Array) -> bool:
    """A row that masks everything attends to everything, the padding included."""
    ones = mask == 1
    return bool(ones.all() or ((ones == (mask != 0)).all() and ones.any(axis=1).all()))


def lengthened(inputs: Tensors, padding: Padding, length: int) -> Tensors:
    """Copies of a real position are valid input, and keep the model's sums finite. Zeros may do neither."""
    inputs = dict(inputs)
    mask = inputs[padding.mask]
    each_row, first_kept, own_length = np.arange(len(mask)), mask.argmax(axis=1), mask.shape[1]
    for name, axis in padding.input_axes.items():
        part = inputs[name].swapaxes(1, axis)
        longer = np.empty((len(part), length, *part.shape[2:]), part.dtype)
        longer[:, :own_length] = part
        longer[:, own_length:] = 0 if name == padding.mask else part[each_row, first_kept, None]
        inputs[name] = longer.swapaxes(1, axis)
    return inputs


def shortened(outputs: Tensors, padding: Padding, length: int) -> Tensors:
    axes = padding.output_axes
    return {
        name: tensor[(slice(None),) * axes[name] + (slice(length),)] if name in axes else tensor
        for name, tensor in outputs.items()
    }


def all_finite(tensors: Tensors) -> bool:
    """A mask hides finite values, but zero times infinity is NaN. So padding may be to blame if not."""
    return all(np.isfinite(tensor).all() for tensor in tensors.values() if DATATYPES[tensor.dtype] in FLOATS)
