"""A fixed-point convolution, reduced to what its arithmetic depends on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.lowering.activations import Activation
from batchline_workers.xmodel.lowering.windows import Window


@dataclass(frozen=True, eq=False)
class Layer:
    """Computes (sums + bias) / 2 ** shift, then the activation, then rounds ties up and saturates."""

    weights: Array
    """int8, as OIHW. A transposed layer's are as for a convolution of the input with zeros spread in."""
    bias: Array
    """float64, in units of the sums, so that it may have a fraction."""
    shift: int
    window: Window
    activation: Activation
    fix_point: int
    groups: int = 1
    transposed: bool = False

    @property
    def only_clamps(self) -> bool:
        """Then the bias's fraction can't carry a sum over a tie, and may be dropped."""
        return self.activation.slope == 1 and self.shift >= 1

    @cached_property
    def bias_fraction_bits(self) -> int:
        denominators = (value.as_integer_ratio()[1] for value in self.bias.tolist())
        return int(max(denominators)).bit_length() - 1


def largest_sums(weights: Array) -> Array:
    """For each output channel, a bound on its sum and on every partial sum, whatever the input."""
    return np.asarray(128 * np.abs(weights, dtype=np.int16).sum(axis=(1, 2, 3), dtype=np.int64))
