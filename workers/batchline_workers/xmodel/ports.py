"""An xmodel's inputs and outputs as callers see them: FP32, with the scaling done for them, or INT8."""

import numpy as np

from batchline_protos.datatypes import Array, Tensors
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering.formats import SHIFTS

_QUANTIZERS = ("fix", "float2fix")
_KEEPS_LAYOUT = (*_QUANTIZERS, "fix2float", "upload", "download")


class Ports:
    def __init__(self, graph: Graph, *, free_batch: bool) -> None:
        def spec(op: Op, fix_point: int | None, neighbours: list[Op]) -> TensorSpec:
            tensor = op.output
            if tensor.datatype is None:
                raise SetupError(f"tensor {tensor.name!r} is neither 8-bit fixed point, FP32 nor INT32")
            is_image = len(tensor.shape) == 4 and all(each.type != "transpose" for each in neighbours)
            return TensorSpec(
                tensor.name,
                tensor.datatype if fix_point is None else "FP32",
                ("rows", *tensor.shape[1:]) if free_batch else tensor.shape,
                layout="NHWC" if is_image else "",
                fix_point=fix_point,
            )

        self.signature = Signature(
            tuple(spec(op, _input_fix_point(graph, op), _first_users(graph, op)) for op in graph.inputs),
            tuple(spec(op, _output_fix_point(op), [_last_maker(op)]) for op in graph.outputs),
        )
        self._held_as_int8 = {op.output.name for op in graph.inputs if op.output.datatype == "INT8"}

    def to_graph(self, inputs: Tensors) -> Tensors:
        """The caller's inputs in the datatypes that the graph holds."""
        converted = dict(inputs)
        for spec in self.signature.inputs:
            tensor = inputs[spec.name]
            if spec.fix_point is None:
                continue
            if tensor.dtype != np.int8 and np.isnan(tensor.min(initial=0)):
                raise InvalidInputError(
                    f"input {spec.name!r}: expected numbers that fixed point can hold, got NaN"
                )
            converted[spec.name] = _scaled(tensor, spec.fix_point, to_int8=spec.name in self._held_as_int8)
        return converted

    def to_caller(self, values: Tensors, inputs: Tensors) -> Tensors:
        """Fixed-point outputs are INT8 for a caller who gave every fixed-point input that way."""
        given = {inputs[spec.name].dtype for spec in self.signature.inputs if spec.fix_point is not None}
        to_int8 = given == {np.dtype(np.int8)}
        return {
            spec.name: values[spec.name]
            if spec.fix_point is None
            else _rescaled(values[spec.name], spec.fix_point, to_int8=to_int8)
            for spec in self.signature.outputs
        }


@np.errstate(invalid="ignore")
def _rescaled(output: Array, fix_point: int, *, to_int8: bool) -> Array:
    """An output is already a whole number of steps, so it needs no rounding."""
    if to_int8 and output.dtype != np.int8:
        return np.multiply(
            output, np.float32(2.0**fix_point), np.empty(output.shape, np.int8), casting="unsafe"
        )
    return _scaled(output, fix_point, to_int8=to_int8)


@np.errstate(over="ignore")
def _scaled(tensor: Array, fix_point: int, *, to_int8: bool) -> Array:
    if (tensor.dtype == np.int8) == to_int8:
        return tensor
    if not to_int8:
        return tensor * np.float32(2.0**-fix_point)
    # The DPU rounds ties up. floor(x + 0.5) misrounds in float32, but counting whole halves is exact.
    halves = tensor * np.float32(2.0 ** (fix_point + 1))
    np.floor(np.clip(halves, -256, 254, out=halves), out=halves)
    return ((halves.astype(np.int16) + 1) >> 1).astype(np.int8)


def _quantizes_to(op: Op) -> int | None:
    """The fix point of an op that rounds its input to signed 8 bits."""
    to_int8 = op.attributes.get("bit_width", 8) == 8 and op.attributes.get("if_signed", True)
    return _own_fix_point(op) if op.type in _QUANTIZERS and to_int8 else None


def _own_fix_point(op: Op) -> int | None:
    fix_point = op.attributes.get("fix_point")
    return fix_point if isinstance(fix_point, int) and fix_point in SHIFTS else None


def _users(graph: Graph, op: Op) -> list[Op]:
    return [user for user in graph.ops if op in user.operands]


def _input_fix_point(graph: Graph, op: Op) -> int | None:
    """A quantized-only file takes floats, and rounds them in its first op."""
    if op.output.datatype == "INT8":
        return op.output.fix_point
    fix_points = {_quantizes_to(user) for user in _users(graph, op)}
    return fix_points.pop() if len(fix_points) == 1 else None


def _output_fix_point(op: Op) -> int | None:
    if op.type == "fix2float" and op.operands:
        own = _own_fix_point(op)
        return op.operands[0].output.fix_point if own is None else own
    return op.output.fix_point if op.output.datatype == "INT8" else _quantizes_to(op)


def _first_users(graph: Graph, op: Op) -> list[Op]:
    same = {op}
    users = []
    for user in graph.ops:
        if same.isdisjoint(user.operands):
            continue
        if user.type in _KEEPS_LAYOUT:
            same.add(user)
        else:
            users.append(user)
    return users


def _last_maker(op: Op) -> Op:
    while op.type in _KEEPS_LAYOUT and op.operands:
        op = op.operands[0]
    return op
