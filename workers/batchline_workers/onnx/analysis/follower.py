"""Follows one input axis through a trace, and refuses wherever its entries might affect one another."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from batchline_workers.onnx.analysis.dims import Dim, Shape, exact_quotient, is_capped, roots, volume
from batchline_workers.onnx.analysis.nodes import UnprovenError
from batchline_workers.onnx.analysis.operators import VERBS
from batchline_workers.onnx.analysis.tensors import Read, Tensor
from batchline_workers.onnx.analysis.trace import Step, Trace


@dataclass(frozen=True)
class Place:
    """Where the followed axis lies in a tensor: `axis` is the row-major merger of (outer, it, the rest)."""

    axis: int
    outer: Dim = 1


class Follower(ABC):
    """Keeps this true of every tensor that is neither a `leak` nor computed from one:

    The elements at index i of a place come from entry i of the inputs alone, but for what `allow_mixing`
    accepts, and nothing in the tensor depends on the number of entries but the sizes of its places.
    """

    entries: str
    """What to call the axis's entries in a reason."""
    mixing_note = ""
    """Ends the reason for refusing a node that mixes them."""

    def __init__(self, trace: Trace, count: Dim) -> None:
        self.trace = trace
        self.count = count
        self._roots = roots(count)
        self._places = {tensor: self.input_places(tensor) for tensor in trace.inputs.values()}
        self._spoiled: dict[Tensor, UnprovenError] = {}

    @abstractmethod
    def input_places(self, tensor: Tensor) -> set[Place]: ...

    @abstractmethod
    def allow_mixing(self, step: Step, read: Read, place: Place) -> bool: ...

    def places(self, tensor: Tensor) -> set[Place]:
        return self._places.get(tensor, set())

    def output_places(self, tensor: Tensor) -> set[Place]:
        if tensor in self._spoiled:
            raise self._spoiled[tensor]
        return self.places(tensor)

    def varies(self, value: object) -> bool:
        return not self._roots.isdisjoint(roots(value))

    def leak(self, tensor: Tensor) -> str | None:
        """What the values give away. Such a tensor may set sizes, but no output's values."""
        symbolic = [stride for ramp in (tensor.ramp or {}, *tensor.coordinates) for stride in ramp.values()]
        if tensor.value is not None and tensor.constant is None:
            symbolic += tensor.value.flat
        return f"the number of {self.entries}" if any(map(self.varies, symbolic)) else None

    def follow(self, step: Step) -> None:
        node, result = step.node, step.result
        if result.value is not None or self.leak(result):
            return
        if refusal := self._spoiling(step):
            # Not raised yet, since exports compute some such tensors only to take their shape.
            self._spoiled[result] = refusal
            return
        places: set[Place] = set()
        for read in result.reads:
            for place in self.places(read.tensor):
                if self._mixes(read, place) and not self.allow_mixing(step, read, place):
                    raise node.refusal(f"{VERBS[node.operator]} the {self.entries}{self.mixing_note}")
                if (moved := self.moved(step, read, place)) is not None:
                    places.add(moved)
        for read in result.reads:
            self._check_broadcast(step, read, places)
        places |= self.new_places(step, places)
        self._check_sizes(step, places)
        self._places[result] = places

    def new_places(self, step: Step, inherited: set[Place]) -> set[Place]:
        shape = step.result.shape
        return {Place(axis) for axis in step.result.repeated if self.varies(shape[axis])}

    def moved(self, step: Step, read: Read, place: Place) -> Place | None:
        """Where a place of an operand lies in the result. None where its axis is consumed."""
        source, shape = read.tensor.shape, step.result.shape
        if read.axes is None:
            found = self._reshaped(volume(source[: place.axis]) * place.outer, shape)
            if found is None:
                raise step.node.refusal(f"reshapes across the {self.entries}")
            return found
        axis = read.axes[place.axis]
        if axis is None:
            return None
        if shape[axis] != source[place.axis] and not is_capped(source[place.axis], shape[axis]):
            raise step.node.refusal(f"lines the {self.entries} up with an axis of another size")
        return Place(axis, place.outer)

    def _spoiling(self, step: Step) -> UnprovenError | None:
        for read in step.result.reads:
            if read.tensor in self._spoiled:
                return self._spoiled[read.tensor]
            if leak := self.leak(read.tensor):
                return step.node.refusal(f"computes with {leak}")
        return None

    @staticmethod
    def _mixes(read: Read, place: Place) -> bool:
        return read.axes is not None and (read.axes[place.axis] is None or place.axis in read.mixed)

    def _reshaped(self, before: Dim, shape: Shape) -> Place | None:
        """The place that has `before` elements' worth of axes in front of it."""
        fits = []
        for axis, dim in enumerate(shape):
            outer = exact_quotient(before, volume(shape[:axis]))
            if outer is None:
                continue
            if exact_quotient(dim, outer * self.count) or (outer == 1 and is_capped(dim, self.count)):
                fits.append(Place(axis, outer))
        # Only a count of 1 fits in several places.
        return min(fits, key=lambda fit: (shape[fit.axis] != self.count, fit.outer != 1), default=None)

    def _check_broadcast(self, step: Step, read: Read, places: set[Place]) -> None:
        """An operand that lies along a place, without having that place itself, must not vary along it."""
        tensor = read.tensor
        theirs = {place.axis for place in places}
        own = {place.axis for place in self.places(tensor)}
        for axis, target in enumerate(read.axes or ()):
            if target not in theirs or axis in own or tensor.shape[axis] == 1:
                continue
            constant = tensor.constant
            if constant is None or not (constant == constant.take([0], axis)).all():
                raise step.node.refusal(f"gives each of the {self.entries} its own part of another tensor")

    def _check_sizes(self, step: Step, places: set[Place]) -> None:
        for axis, dim in enumerate(step.result.shape):
            counts = [self.count for place in places if place.axis == axis]
            if len(counts) == 1 and is_capped(dim, self.count):
                continue
            rest = exact_quotient(dim, volume(counts)) if counts else dim
            if rest is None or self.varies(rest):
                raise step.node.refusal(f"makes an axis whose size depends on the number of {self.entries}")
