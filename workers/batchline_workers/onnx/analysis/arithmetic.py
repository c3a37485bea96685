"""Elementwise operators applied to known values, some of which may be symbolic sizes."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

from batchline_protos.datatypes import Array
from batchline_workers.onnx.analysis.dims import Product, is_size, opaque, quotient, total
from batchline_workers.onnx.analysis.nodes import Node


def _divide(dividend: Array, divisor: Array) -> Any:
    if dividend.dtype.kind not in "iu":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor  # ONNX rounds towards zero.


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def cast_type(node: Node) -> np.dtype[Any] | None:
    """The type that a Cast or CastLike gives, if it is known and is one of NumPy's own numbers."""
    if node.operator == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    elif (like := node.input(1).constant) is not None:
        dtype = like.dtype
    else:
        return None
    return dtype if issubclass(dtype.type, np.number | np.bool_) else None


def keeps_sizes(node: Node) -> bool:
    return cast_type(node) in (np.dtype(np.int32), np.dtype(np.int64))


def _function(node: Node) -> Callable[..., Any] | None:
    if node.operator in ("Cast", "CastLike"):
        dtype = cast_type(node)
        return None if dtype is None else lambda value: value.astype(dtype)
    if node.operator == "Mod":
        return np.fmod if node.attribute("fmod") else np.mod
    return _FUNCTIONS.get(node.operator)


def _on_elements(node: Node, function: Callable[..., Any], *elements: Any) -> Any:
    if not any(isinstance(element, Product) for element in elements):
        return function(*map(np.asarray, elements)).item()
    match node.operator, elements:
        case "Cast" | "CastLike", [size] if is_size(size) and keeps_sizes(node):
            return size
        case "Where", [bool(condition), chosen, other]:
            return chosen if condition else other
        case "Equal", [left, right] if left == right and is_size(left):
            return True
        case "Equal", [size, int(number)] | [int(number), size] if is_size(size) and number < 0:
            return False
        case "Mul", [left, right] if is_size(left) and is_size(right):
            return left * right
        case "Div", [left, right] if is_size(left) and is_size(right):
            return quotient(left, right)
        case "Add", [left, right] if is_size(left) and is_size(right):
            return total(elements)
    return opaque(node.operator, list(node.proto.output), *elements, is_size=False)


def evaluate(node: Node, *values: Array) -> Array | None:
    """None where the operator is not one that is evaluated."""
    function = _function(node)
    if function is None:
        return None
    if any(value.dtype == object for value in values):
        function = np.frompyfunc(partial(_on_elements, node, function), len(values), 1)
    with np.errstate(all="ignore"):
        return np.asarray(function(*values))
