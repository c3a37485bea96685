"""Rough magnitudes: enough to tell whether a mask has silenced an element."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import reduce
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from batchline_protos.datatypes import Array
from batchline_workers.onnx.analysis.arithmetic import evaluate
from batchline_workers.onnx.analysis.nodes import Node

ORDINARY_LIMIT = 1e3
SUPPRESSED_LIMIT = -1e4
"""The mildest bias that exports use. Beside an ordinary score, its weight in a softmax is exactly 0."""
BURIED_LIMIT = SUPPRESSED_LIMIT * ORDINARY_LIMIT


class Rough(Enum):
    ORDINARY = auto()
    """Finite, and too small to undo a mask. Inputs, weights and what is computed from them are assumed so."""
    COUNT = auto()
    """Ordinary, and at least 1."""
    SUPPRESSED = auto()
    """An ordinary number plus a bias of at most `SUPPRESSED_LIMIT`."""
    BURIED = auto()
    """The same with `BURIED_LIMIT`, and so still suppressed after one division by an ordinary number."""
    UNKNOWN = auto()


Level: TypeAlias = Rough | Array
"""An array holds one exact value, in the tensor's own type."""


def equals(level: Level, number: float) -> bool:
    return not isinstance(level, Rough) and bool(level == number)


def same(left: Level, right: Level) -> bool:
    return left is right if isinstance(right, Rough) else equals(left, right.item())


def is_ordinary(level: Level) -> bool:
    if isinstance(level, Rough):
        return level in (Rough.ORDINARY, Rough.COUNT)
    return abs(float(level)) <= ORDINARY_LIMIT


def is_suppressed(level: Level) -> bool:
    if isinstance(level, Rough):
        return level in (Rough.SUPPRESSED, Rough.BURIED)
    return float(level) <= SUPPRESSED_LIMIT


def _is_buried(level: Level) -> bool:
    return level is Rough.BURIED if isinstance(level, Rough) else float(level) <= BURIED_LIMIT


def computed_from(levels: Sequence[Level]) -> Level:
    return Rough.ORDINARY if all(map(is_ordinary, levels)) else Rough.UNKNOWN


def one_of(levels: Sequence[Level]) -> Level:
    return levels[0] if all(same(level, levels[0]) for level in levels) else computed_from(levels)


def chosen_by(condition: Level, chosen: Level, other: Level) -> Level:
    if isinstance(condition, Rough):
        return one_of([chosen, other])
    return chosen if condition else other


def level_of(constant: Array) -> Level:
    if constant.size and (constant == constant.flat[0]).all():
        return np.asarray(constant.flat[0])
    if constant.dtype.kind == "f" and not (np.abs(constant) <= ORDINARY_LIMIT).all():
        return Rough.UNKNOWN
    return Rough.ORDINARY


def _sum(left: Level, right: Level) -> Level:
    for bias, other in ((left, right), (right, left)):
        if is_suppressed(bias) and (is_ordinary(other) or is_suppressed(other)):
            if equals(bias, -np.inf):
                return bias
            return Rough.BURIED if _is_buried(bias) else Rough.SUPPRESSED
    return computed_from([left, right])


def elementwise_level(node: Node, levels: Sequence[Level]) -> Level:
    exact = [level for level in levels if not isinstance(level, Rough)]
    if len(exact) == len(levels) and (value := evaluate(node, *exact)) is not None:
        return value
    match node.operator, levels:
        case "Where", [condition, chosen, other]:
            return chosen_by(condition, chosen, other)
        case "Add" | "Sum", _:
            return reduce(_sum, levels)
        case "Sub", [left, np.ndarray() as right] if right.dtype.kind == "f":
            return _sum(left, np.asarray(-right))
        case "Mul" | "And", _ if exact and equals(exact[0], 0) and all(map(is_ordinary, levels)):
            return exact[0]
        case "Or", _ if exact and equals(exact[0], 1):
            return np.asarray(True)
        case "Div", [_, divisor] if equals(divisor, 0):
            return Rough.UNKNOWN
        case "Div", [dividend, Rough.COUNT] if equals(dividend, 0):
            return dividend
        case "Div", [Rough.BURIED, np.ndarray() as divisor] if 1 <= float(divisor) <= ORDINARY_LIMIT:
            return Rough.SUPPRESSED
        case "Cast", [Rough.SUPPRESSED | Rough.BURIED] if node.attribute("to") == TensorProto.FLOAT:
            return levels[0]
        case "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsNaN", _:
            return Rough.ORDINARY
    return computed_from(levels)
