"""Recovers the constants that the compiler moved out of their ops, into a DPU subgraph's registers."""

import math

import numpy as np

from batchline_protos.datatypes import Array, Shape
from batchline_protos.errors import SetupError, shown
from batchline_workers.xmodel.graph import Op, Subgraph
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.lowering.layouts import layout_of

_CONVOLUTIONS = ("conv2d-fix", "transposed-conv2d-fix", "depthwise-conv2d-fix")
_FINEST_BIAS_SHIFT = -1


class Blobs:
    """Raises SetupError unless the subgraph's layout is a verified one."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._layout = layout_of(subgraph)
        stored = subgraph.attributes.get("reg_id_to_parameter_value")
        self._registers = {
            name: np.frombuffer(blob, np.int8)
            for name, blob in (stored.items() if isinstance(stored, dict) else ())
            if isinstance(blob, bytes)
        }
        # How a constant is laid out depends on what it is used for.
        self._uses = {
            source: (op, role)
            for op in subgraph.ops
            if op.type in _CONVOLUTIONS
            for role in ("weights", "bias")
            for source in op.arguments.get(role, ())
        }
        self._tiled = {source for op in subgraph.ops if op.type == "tile-fix" for source in op.operands}

    def read(self, constant: Op) -> Array:
        shape = constant.output.shape
        if constant not in self._uses:
            raise self._unverified(constant, "a constant that is not a convolution's weights or bias")
        user, role = self._uses[constant]
        if user.type.startswith("depthwise") and not self._layout.is_plain:
            raise self._unverified(constant, "a depthwise convolution")
        if user in self._tiled and not self._layout.is_plain:
            raise self._unverified(constant, "a convolution that feeds tile-fix")
        if math.prod(shape) > sum(map(len, self._registers.values())):
            raise fields.refusal(constant, "is larger than all the weights that its subgraph holds")
        values = self._weights(constant, user) if role == "weights" else self._biases(constant)
        return values.reshape(shape)

    def bias_shift(self, constant: Op, nominal: int) -> int:
        """The left shift that aligns the stored bias with the sums, given what the fix points say."""
        if nominal < _FINEST_BIAS_SHIFT and not self._layout.shifts_biases:
            raise self._unverified(constant, f"a bias shift of {nominal}")
        return max(nominal, _FINEST_BIAS_SHIFT)

    def _weights(self, constant: Op, user: Op) -> Array:
        outputs, height, width, inputs = fields.image_shape(user, constant)
        shape: Shape = (outputs, height * width, inputs)
        if self._layout.folds_width and user.attributes.get("channel_augmentation"):
            shape = (outputs, height, width * inputs)
        elif self._layout.folds_width and _has_folded_strides(constant):
            raise self._unverified(constant, "a kernel whose rows are packed")
        if not self._layout.covers(shape):
            raise self._unverified(constant, f"weights of shape {list(constant.output.shape)}")
        output, position, input_ = np.indices(shape, sparse=True)
        offsets = self._layout.weights(output, position, input_, shape)
        registers = self._layout.register(output.ravel())
        values = np.empty(shape, np.int8)
        for register in set(registers.tolist()):
            values[registers == register] = self._take(constant, register, offsets[registers == register])
        return values

    def _biases(self, constant: Op) -> Array:
        outputs = math.prod(constant.output.shape)
        if not self._layout.covers((outputs, 1, 1)):
            raise self._unverified(constant, f"{outputs} biases")
        return self._take(constant, 0, self._layout.biases(np.arange(outputs)))

    def _take(self, constant: Op, register: int, offsets: Array) -> Array:
        first, address = (constant.output.attributes.get(name) for name in ("reg_id", "ddr_addr"))
        if not (isinstance(first, int) and isinstance(address, int) and address >= 0):
            raise fields.refusal(constant, "holds neither its values nor their address")
        name = f"REG_{first + register}"
        blob = self._registers.get(name, np.empty(0, np.int8))
        end = address + int(offsets.max()) + 1
        if end > len(blob):
            raise fields.refusal(constant, f"ends at byte {end} of {name}, which has only {len(blob)}")
        return blob[address:].take(offsets)

    def _unverified(self, constant: Op, subject: str) -> SetupError:
        target = shown(self._subgraph.target)
        return fields.refusal(constant, f"can't be read: how {target} stores {subject} has not been verified")


def _has_folded_strides(weights: Op) -> bool:
    match weights.output.attributes.get("stride"):
        case [_, int(row), int(pixel), _]:
            return row != weights.output.shape[2] * pixel
    return False
