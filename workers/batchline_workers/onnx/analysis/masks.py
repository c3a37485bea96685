"""What each tensor holds at the positions that a mask, or causality, rules out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchline_protos.datatypes import DType
from batchline_workers.onnx.analysis.dims import is_size
from batchline_workers.onnx.analysis.follower import Follower, Place
from batchline_workers.onnx.analysis.levels import (
    Level,
    Rough,
    chosen_by,
    computed_from,
    elementwise_level,
    equals,
    is_ordinary,
    is_suppressed,
    level_of,
    one_of,
    same,
)
from batchline_workers.onnx.analysis.operators import COPYING, ELEMENTWISE
from batchline_workers.onnx.analysis.ramps import carried
from batchline_workers.onnx.analysis.tensors import Read, Tensor
from batchline_workers.onnx.analysis.trace import Step

_TRUE, _FALSE, _ZERO = np.asarray(True), np.asarray(False), np.asarray(0.0)


class Cases(NamedTuple):
    """By whether the mask is 1 at the key's position, and whether the key comes after the query."""

    live_past: Level
    live_future: Level
    masked_past: Level
    masked_future: Level
    """What every original query sees at every appended key."""


@dataclass(frozen=True)
class Masking:
    cases: Cases
    key: Place | None = None
    query: Place | None = None
    """None where the past and future cases are the same."""

    @classmethod
    def everywhere(cls, level: Level) -> "Masking":
        return cls(Cases(level, level, level, level))

    @classmethod
    def of_mask(cls, dtype: DType) -> "Masking":
        one, zero = np.ones((), dtype), np.zeros((), dtype)
        return cls(Cases(one, one, zero, zero), Place(1))

    @property
    def follows_mask(self) -> bool:
        return not all(map(same, self.cases[:2], self.cases[2:]))

    @property
    def hides_padding_from_softmax(self) -> bool:
        """A finite bias hides a key only from a query that has some other key left to attend to."""
        live_past, live_future, masked_past, padding = self.cases
        sees_a_live_key, sees_itself = is_ordinary(live_future), is_ordinary(masked_past)
        return (
            is_suppressed(padding)
            and is_ordinary(live_past)
            and (sees_a_live_key or sees_itself or equals(padding, -np.inf))
        )

    def blurred(self) -> "Masking":
        return Masking.everywhere(one_of(self.cases))


def _combine(operands: Sequence[Masking], function: Callable[[Sequence[Level]], Level]) -> Masking:
    keys = {operand.key for operand in operands} - {None}
    queries = {operand.query for operand in operands} - {None}
    if len(keys) > 1 or len(queries) > 1:
        return _combine([operand.blurred() for operand in operands], function)
    if not keys:
        return Masking.everywhere(function([operand.cases[0] for operand in operands]))
    cases = Cases(*map(function, zip(*(operand.cases for operand in operands), strict=True)))
    return Masking(cases, keys.pop(), next(iter(queries), None))


class MaskTracker:
    """Give it each step once the follower of the length axis has accepted that step."""

    def __init__(self, follower: Follower, mask: Tensor, dtype: DType) -> None:
        self._follower = follower
        self._maskings = {mask: Masking.of_mask(dtype)}

    def __getitem__(self, tensor: Tensor) -> Masking:
        if tensor not in self._maskings:
            constant = tensor.constant
            self._maskings[tensor] = Masking.everywhere(
                Rough.ORDINARY if constant is None else level_of(constant)
            )
        return self._maskings[tensor]

    def track(self, step: Step) -> None:
        if step.result.value is None and step.result.ramp is None and step.result.reads:
            self._maskings[step.result] = self._compared(step) or self._computed(step)

    def _moved(self, step: Step, read: Read) -> Masking:
        masking = self[read.tensor]
        key, query = (
            place and self._follower.moved(step, read, place) for place in (masking.key, masking.query)
        )
        if (masking.key and not key) or (masking.query and not query):
            return masking.blurred()
        return Masking(masking.cases, key, query)

    def _computed(self, step: Step) -> Masking:
        node, reads = step.node, step.result.reads
        operands = [self._moved(step, read) for read in reads]
        first = operands[0]
        if node.operator in COPYING:
            return first
        if node.operator in ELEMENTWISE:
            return _combine(operands, lambda levels: elementwise_level(node, levels))
        if node.operator == "Softmax" and first.key and first.key.axis in reads[0].mixed:
            return replace(
                first, cases=Cases(*(_ZERO if is_suppressed(c) else Rough.ORDINARY for c in first.cases))
            )
        if node.operator == "ReduceSum" and self._counts_live_keys(reads[0]):
            return Masking.everywhere(Rough.COUNT)
        if node.operator == "Trilu" and (kept := self._triangle(step)):
            return _combine([kept, first], lambda levels: chosen_by(levels[0], levels[1], _ZERO))
        return Masking.everywhere(computed_from([level for operand in operands for level in operand.cases]))

    def _counts_live_keys(self, summed: Read) -> bool:
        """Whether it is the mask itself, summed along the length alone. Every row has a live key."""
        masking = self[summed.tensor]
        along = [Place(axis) for axis, to in enumerate(summed.axes or ()) if to is None]
        return along == [masking.key] and all(map(equals, masking.cases, (1, 1, 0, 0)))

    def _causal(self, step: Step, key: int, query: int, *, past: bool) -> Masking | None:
        """A tensor of booleans that equal `past` where the key is at or before the query."""
        shape = step.result.shape
        if key == query or not shape[key] == shape[query] == self._follower.count:
            return None
        before, after = (_TRUE, _FALSE) if past else (_FALSE, _TRUE)
        return Masking(Cases(before, after, before, after), Place(key), Place(query))

    def _triangle(self, step: Step) -> Masking | None:
        upper, rank = step.node.attribute("upper", 1), step.result.rank
        if (step.node.integers(1, "diagonal") or [0]) != [upper]:
            return None
        return self._causal(step, rank - 1, rank - 2, past=not upper)

    def _compared(self, step: Step) -> Masking | None:
        """The result of comparing positions with one another, or with zero."""
        operator, result = step.node.operator, step.result
        if operator not in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            return None
        lesser, greater = (carried(read, result.shape) for read in result.reads)
        if operator.startswith("Greater"):
            lesser, greater = greater, lesser
        if lesser is None or greater is None:
            return None
        inclusive = operator.endswith("OrEqual")
        if inclusive and not lesser and all(map(is_size, greater.values())):
            return Masking.everywhere(_TRUE)
        if [*lesser.values()] != [1] or [*greater.values()] != [1]:
            return None
        key, query = (*lesser, *greater) if inclusive else (*greater, *lesser)
        return self._causal(step, key, query, past=inclusive)
