"""Adds rows or positions to inputs without changing any answer, and takes them off the outputs again."""

from collections.abc import Mapping, Sequence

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


def lengthened(parts: Sequence[Tensors], padding: Padding, length: int) -> Tensors:
    """Joins the parts' rows, each padded to that length with copies of a position that its mask keeps. Those
    are valid input, and keep the model's sums finite. Zeros may do neither."""
    masks = [part[padding.mask] for part in parts]
    lengths = np.repeat([mask.shape[1] for mask in masks], [len(mask) for mask in masks])[:, None]
    is_own = np.arange(length) < lengths
    mask = np.zeros(is_own.shape, masks[0].dtype)
    mask[is_own] = np.concatenate(masks, axis=None)
    # With every row's positions laid end to end, where each position of the result comes from.
    sources = (
        lengths.cumsum(axis=0) - lengths + np.where(is_own, np.arange(length), mask.argmax(axis=1)[:, None])
    )
    joined = {}
    for name in parts[0]:
        if name == padding.mask:
            joined[name] = mask
        elif axis := padding.input_axes.get(name):
            swapped = [part[name].swapaxes(1, axis) for part in parts]
            positions = np.concatenate(swapped, axis=None).reshape(-1, *swapped[0].shape[2:])
            joined[name] = np.ascontiguousarray(positions[sources].swapaxes(1, axis))
        else:
            joined[name] = np.concatenate([part[name] for part in parts])
    return joined


def shortened(outputs: Tensors, padding: Padding, length: int) -> Tensors:
    return cut(outputs, padding.output_axes, length)


def cut(tensors: Tensors, axes: Mapping[str, int], length: int) -> Tensors:
    return {
        name: tensor[(slice(None),) * axes[name] + (slice(length),)] if name in axes else tensor
        for name, tensor in tensors.items()
    }


def all_finite(tensors: Tensors) -> bool:
    """A mask hides finite values, but zero times infinity is NaN. So padding may be to blame if not."""
    return all(np.isfinite(tensor).all() for tensor in tensors.values() if DATATYPES[tensor.dtype] in FLOATS)
