"""Writes an ONNX graph, and converts its tensors between the forms that operators want them in."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any, TypeAlias

import numpy as np
import onnx

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.lowering.formats import HIGHEST, LOWEST

Dtype: TypeAlias = type[np.float32 | np.float64 | np.int8 | np.uint8 | np.int32 | np.int64]
FLOAT, DOUBLE, INT8, UINT8 = np.float32, np.float64, np.int8, np.uint8
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
MAX_GENERATED_ELEMENTS = 1 << 24
"""For a constant that is made from attributes, whose size the file's own doesn't bound."""
_MAX_CONSTANT_BYTES = 2000 << 20  # Protobuf writes no message of 2 GiB.
_OPSET, _IR_VERSION = 19, 9


@dataclass(frozen=True)
class Value:
    """A tensor of the ONNX graph."""

    name: str
    dtype: Dtype
    fix_point: int | None = None
    """Set where the elements are the integers of fixed point, whatever their dtype."""
    channels_first: bool = False
    """An image in ONNX's order, NCHW. Otherwise the axes are in the xmodel's order."""
    non_negative: bool = False

    @property
    def zero_point(self) -> int:
        """As UINT8, which the integer kernels take, what stands for 0."""
        return 0 if self.non_negative else -LOWEST

    def axis(self, stored: int) -> int:
        """Where one of the xmodel's axes is."""
        return CHANNELS_FIRST.index(stored) if self.channels_first else stored


class Writer:
    """Each conversion is written once, however often it is asked for."""

    def __init__(self, reserved_names: Collection[str] = ()) -> None:
        self._names = (name for index in count() if (name := f"t{index}") not in reserved_names)
        self._graph = onnx.GraphProto(name="xmodel")
        self._shared: dict[object, str] = {}
        self._constant_bytes = 0

    def constant(self, values: Any, dtype: Dtype) -> str:
        array = np.asarray(values, dtype)

        def write() -> str:
            self._constant_bytes += array.nbytes
            if self._constant_bytes > _MAX_CONSTANT_BYTES:
                raise SetupError(f"its weights take more than {_MAX_CONSTANT_BYTES >> 20} MiB as ONNX")
            name = next(self._names)
            self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            return name

        return write() if array.ndim else self._once((dtype, array.item()), write)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """`operator` may start with a domain, as in "com.microsoft.QLinearAdd"."""
        name = next(self._names)
        domain, _, op_type = operator.rpartition(".")
        self._graph.node.append(onnx.helper.make_node(op_type, inputs, [name], domain=domain, **attributes))
        return name

    def name_new_nodes(self, name: str) -> None:
        for node in takewhile(lambda node: not node.name, reversed(self._graph.node)):
            node.name = name

    def apply(self, operator: str, value: Value, *others: Value | float | str, **attributes: Any) -> Value:
        """A result of the same form as `value`. Numbers become constants of its dtype."""
        names = [self._name(other, value) for other in others]
        return replace(value, name=self.node(operator, value.name, *names, **attributes))

    def arranged(self, value: Value, *, channels_first: bool) -> Value:
        if value.channels_first == channels_first:
            return value
        order = CHANNELS_FIRST if channels_first else CHANNELS_LAST
        name = self._once((value.name, order), lambda: self.node("Transpose", value.name, perm=order))
        return replace(value, name=name, channels_first=channels_first)

    def converted(self, value: Value, dtype: Dtype, *, signed: bool = False) -> Value:
        """The same numbers in another dtype. `signed` forgets that none is negative, so that the result
        can be joined with a tensor that has some."""
        target = replace(value, dtype=dtype, non_negative=value.non_negative and not signed)
        offset = _offset(target) - _offset(value)

        def write() -> str:
            # Bytes wrap around, so that between INT8 and UINT8 either direction adds 128.
            if not offset:
                return self._cast(value, dtype).name
            if dtype in (FLOAT, DOUBLE):
                return self.apply("Add", self._cast(value, dtype), offset).name
            if value.dtype in (FLOAT, DOUBLE):
                return self._cast(self.apply("Add", value, offset), dtype).name
            return self._cast(self.apply("Add", self._cast(value, UINT8), offset % 256), dtype).name

        return replace(target, name=self._once((value.name, dtype, offset), write))

    def scaled(self, value: Value, exponent: int) -> Value:
        """The elements as floats, times a power of two."""
        floats = replace(self.converted(value, FLOAT), fix_point=None)
        return self.apply("Mul", floats, 2.0**exponent) if exponent else floats

    def real(self, value: Value) -> Value:
        """The numbers that the elements stand for."""
        return self.scaled(value, -(value.fix_point or 0))

    def floored(self, value: Value, fix_point: int, lowest: int = LOWEST, highest: int = HIGHEST) -> Value:
        """Saturates and rounds down. In that order, ONNX Runtime fuses the first into a convolution."""
        result = self.apply("Floor", self.apply("Clip", value, lowest, highest))
        return replace(self._cast(result, FLOAT), fix_point=fix_point, non_negative=lowest >= 0)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        """A size of 0 keeps that axis as it is."""
        stored = self.arranged(value, channels_first=False)
        return self.apply("Reshape", stored, self.constant(shape, np.int64))

    def declare_input(self, value: Value, shape: Sequence[int | str]) -> None:
        self._graph.input.append(_declaration(value.name, value, shape))

    def declare_output(self, name: str, value: Value, shape: Sequence[int | str] | None) -> None:
        self._graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self._graph.output.append(_declaration(name, value, shape))

    def finish(self) -> onnx.ModelProto:
        """Leaves out what no output needs, since ONNX Runtime would run it all the same."""
        graph = self._graph
        needed = {output.name for output in graph.output}
        for index in reversed(range(len(graph.node))):
            if graph.node[index].output[0] in needed:
                needed.update(graph.node[index].input)
            else:
                del graph.node[index]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in needed:
                del graph.initializer[index]
        opsets = [onnx.helper.make_opsetid("", _OPSET), onnx.helper.make_opsetid("com.microsoft", 1)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _name(self, operand: Value | float | str, like: Value) -> str:
        if isinstance(operand, Value):
            return operand.name
        return operand if isinstance(operand, str) else self.constant(operand, like.dtype)

    def _cast(self, value: Value, dtype: Dtype) -> Value:
        if value.dtype is dtype:
            return value
        return replace(self.apply("Cast", value, to=_element_type(dtype)), dtype=dtype)

    def _once(self, key: object, write: Callable[[], str]) -> str:
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]


def _offset(value: Value) -> int:
    return value.zero_point if value.dtype is UINT8 else 0


def _element_type(dtype: Dtype) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declaration(name: str, value: Value, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _element_type(value.dtype), shape)
