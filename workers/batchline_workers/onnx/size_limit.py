"""Refuses inputs from which a graph would make a tensor too large for the machine.

A small request can do that, as attention's scores grow with the square of a text's length. The kernel
would then kill the process, where the runtime should have failed to allocate.
"""

import math
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import onnx

from batchline_protos.datatypes import Shape, Tensors
from batchline_protos.errors import TooLargeError
from batchline_workers import memory
from batchline_workers.onnx.analysis.dims import volume
from batchline_workers.onnx.analysis.outline import outline
from batchline_workers.onnx.analysis.tensors import Tensor
from batchline_workers.onnx.analysis.trace import steps

_ELEMENT_BYTES = 4
_REMEMBERED_SHAPES = 256
_TRACED_SHAPES = 16


class SizeLimit:
    """Thread-safe. It sees only as far into a graph as sizes follow from shapes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = outline(model)
        self._traced: deque[tuple[Mapping[str, Shape], int]] = deque(maxlen=_TRACED_SHAPES)
        self._fitting: set[tuple[tuple[str, Shape], ...]] = set()
        self._is_traceable = False
        self._limit = memory.max_tensor_bytes()

    def check(self, inputs: Tensors) -> None:
        shapes = tuple([(name, tensor.shape) for name, tensor in inputs.items()])
        if shapes in self._fitting:
            return
        if (needed := self._bytes_needed(dict(shapes))) > self._limit:
            raise too_large(needed)
        if len(self._fitting) >= _REMEMBERED_SHAPES:
            self._fitting.clear()
        self._fitting.add(shapes)

    def _bytes_needed(self, shapes: Mapping[str, Shape]) -> float:
        """Tracing is slow, so it is skipped for shapes near enough to some that were traced."""
        for earlier, needed in list(self._traced):
            if (bound := needed * _growth(earlier, shapes) ** 2) <= self._limit:
                return bound
        largest, is_whole = max([1, *map(math.prod, shapes.values())]), False
        with suppress(Exception):  # The runtime will say what is wrong with them, if anything is.
            for step in steps(self._model, {name: Tensor(shape) for name, shape in shapes.items()}):
                size = volume(step.result.shape)
                largest = max(largest, size) if isinstance(size, int) else largest
            self._is_traceable = is_whole = True
        # Shapes that the graph refuses early say nothing of those that it takes.
        if is_whole or not self._is_traceable:
            self._traced.append((shapes, largest * _ELEMENT_BYTES))
        return largest * _ELEMENT_BYTES


def too_large(needed_bytes: float) -> TooLargeError:
    return TooLargeError(
        f"the model would make a tensor of {needed_bytes / 2**20:,.0f} MiB from this input, and this machine "
        f"allows {memory.max_tensor_bytes() >> 20:,}; send a smaller one"
    )


def _growth(earlier: Mapping[str, Shape], now: Mapping[str, Shape]) -> float:
    if {name: len(shape) for name, shape in earlier.items()} != {name: len(now[name]) for name in now}:
        return math.inf
    pairs = {pair for name in now for pair in enumerate(zip(earlier[name], now[name], strict=True))}
    return math.prod(size / before if before else math.inf for _, (before, size) in pairs if size > before)
