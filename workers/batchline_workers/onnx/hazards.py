"""Inputs on which ONNX Runtime ends the process, where it should raise an error."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from batchline_protos.datatypes import DTYPES, Tensors
from batchline_protos.errors import InvalidInputError

_ABORT_WHEN_EMPTY = {"RNN", "GRU", "LSTM", "DynamicQuantizeLSTM", "AttnLSTM"}
# Dividing one of these by -1 overflows, and the CPU traps.
_LOWEST = {DTYPES[datatype]: np.iinfo(DTYPES[datatype]).min for datatype in ("INT32", "INT64")}


class Hazards:
    def __init__(self, model: onnx.ModelProto) -> None:
        bodies = [model.graph.node, *(function.node for function in model.functions)]
        operators = {operator for body in bodies for operator in _operators(body)}
        self._recurrent = not operators.isdisjoint(_ABORT_WHEN_EMPTY)
        self._divides = not operators.isdisjoint({"Div", "Mod"})

    def check(self, inputs: Tensors) -> None:
        if not (self._recurrent or self._divides):
            return
        for name, tensor in inputs.items():
            if not tensor.size:
                if self._recurrent:
                    raise InvalidInputError(
                        f"input {name!r}: expected at least one value, as the model has a recurrent layer, "
                        f"got shape {list(tensor.shape)}"
                    )
            elif self._divides and (lowest := _LOWEST.get(tensor.dtype)) and tensor.min() == lowest:
                raise InvalidInputError(
                    f"input {name!r}: expected integers above {lowest}, as the model divides, got {lowest}"
                )


def _operators(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g.node)
