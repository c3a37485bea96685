"""Which step feeds which. All that can be wrong with that is found here, at load."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from batchline.options import Step
from batchline_protos.errors import SetupError
from batchline_protos.signature import Signature, TensorSpec


@dataclass(frozen=True, eq=False)
class Node:
    label: str
    model: str
    version: str
    """Empty for the latest."""
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """Both go from the model's names to the pipeline's."""


@dataclass(frozen=True, eq=False)
class Leg:
    """A node's part in answering one set of outputs."""

    node: Node
    wanted: tuple[str, ...]
    """By the model's names."""
    after: frozenset[Node]
    followers: Sequence["Leg"]
    """Those that it feeds, in the route's order."""


class Route(NamedTuple):
    """Just the steps that lead to some outputs."""

    legs: Sequence[Leg]
    first: Sequence[Leg]
    """Those that wait for no other."""
    outputs: Sequence[TensorSpec]


class Wiring:
    def __init__(
        self,
        steps: Sequence[Step],
        signatures: Sequence[Signature],
        declared: Signature | None,
        outputs: Sequence[str],
    ) -> None:
        """`declared` is an ensemble's own signature. There, as in Triton, a tensor may gain or lose a batch
        axis of 1 between steps. Raises SetupError."""
        self._is_ensemble = declared is not None
        self._nodes = {
            _node(number, step, signature): signature
            for number, (step, signature) in enumerate(zip(steps, signatures, strict=True), 1)
        }
        self._producers: dict[str, Node] = {}
        self._given = (
            {spec.name: ("the pipeline's input", spec) for spec in declared.inputs} if declared else {}
        )
        for node, signature in self._nodes.items():
            for own, name in node.outputs.items():
                if name in self._given:
                    raise SetupError(
                        f"tensor {name!r} comes from both {self._given[name][0]} and {node.label}"
                    )
                self._producers[name], self._given[name] = node, (node.label, signature.outputs_by_name[own])
        self._order = self._sorted()
        self.signature = declared or self._inferred(outputs)
        self._check_tensors()
        self.route = lru_cache(256)(self._route)

    def _route(self, outputs: tuple[str, ...]) -> Route:
        """No outputs means all of them."""
        specs = self.signature.outputs_by_name
        outputs = outputs or tuple(specs)
        needed, legs = set(outputs), []
        followers: dict[Node, list[Leg]] = {node: [] for node in self._order}
        for node in reversed(self._order):
            if wanted := tuple(own for own, name in node.outputs.items() if name in needed):
                legs.append(leg := Leg(node, wanted, self._feeders(node), followers[node][::-1]))
                for feeder in leg.after:
                    followers[feeder].append(leg)
                needed.update(node.inputs.values())
        legs.reverse()
        first = [leg for leg in legs if not leg.after]
        return Route(legs, first, [specs[name] for name in outputs])

    def _feeders(self, node: Node) -> frozenset[Node]:
        return frozenset(self._producers[name] for name in node.inputs.values() if name in self._producers)

    def _sorted(self) -> list[Node]:
        try:
            return list(TopologicalSorter({node: self._feeders(node) for node in self._nodes}).static_order())
        except CycleError as error:
            raise SetupError(
                f"its steps form a cycle: {' -> '.join(node.label for node in error.args[1])}"
            ) from None

    def _inferred(self, outputs: Sequence[str]) -> Signature:
        inputs: dict[str, TensorSpec] = {}
        for node, signature in self._nodes.items():
            for own, name in node.inputs.items():
                if name not in self._producers and (name not in inputs or inputs[name].optional):
                    inputs[name] = _renamed(signature.inputs_by_name[own], name)
                    self._given[name] = (f"the input of {node.label}", inputs[name])
        taken = {name for node in self._nodes for name in node.inputs.values()}
        names = dict.fromkeys(outputs or [name for name in self._producers if name not in taken])
        self._require_produced(names)
        return Signature(
            tuple(inputs.values()), tuple(_renamed(self._given[name][1], name) for name in names)
        )

    def _require_produced(self, outputs: Collection[str]) -> None:
        if not outputs:
            raise SetupError("it has no outputs")
        for name in outputs:
            if name not in self._producers:
                raise SetupError(f"no step gives its output {name!r}; they give {list(self._producers)}")

    def _check_tensors(self) -> None:
        self._require_produced(self.signature.outputs_by_name)
        for node, signature in self._nodes.items():
            for own, name in node.inputs.items():
                self._check(name, node.label, signature.inputs_by_name[own])
        for spec in self.signature.outputs:
            self._check(spec.name, "the pipeline's output", spec)

    def _check(self, name: str, taker: str, taken: TensorSpec) -> None:
        if name not in self._given:
            raise SetupError(f"{taker} takes tensor {name!r}, which neither an input nor a step gives")
        giver, given = self._given[name]
        if not (taken.allows(given.dtype) and self._may_match(given, taken)):
            raise SetupError(
                f"tensor {name!r} is {given.datatype} {given.shape_text} from {giver}, but {taker} takes "
                f"{taken.datatype} {taken.shape_text}"
            )

    def _may_match(self, given: TensorSpec, taken: TensorSpec) -> bool:
        if given.shape is None or taken.shape is None:
            return True
        shorter, longer = sorted((given.wire_shape, taken.wire_shape), key=len)
        if self._is_ensemble and len(longer) == len(shorter) + 1:
            shorter = [1, *shorter]
        return len(shorter) == len(longer) and all(
            -1 in sizes or sizes[0] == sizes[1] for sizes in zip(shorter, longer, strict=True)
        )


def _node(number: int, step: Step, signature: Signature) -> Node:
    label = f"step {number} ({step.model!r})"
    for role, table, known in (
        ("input", step.inputs, signature.inputs_by_name),
        ("output", step.outputs, signature.outputs_by_name),
    ):
        if unknown := [name for name in table or () if name not in known]:
            raise SetupError(f"{label} has no {role} {unknown[0]!r}; it has {list(known)}")
    inputs = signature.inputs if step.inputs is None else signature.required_inputs
    return Node(
        label,
        step.model,
        "" if step.version is None else str(step.version),
        {spec.name: spec.name for spec in inputs} | (step.inputs or {}),
        {name: name for name in signature.outputs_by_name} if step.outputs is None else step.outputs,
    )


def _renamed(spec: TensorSpec, name: str) -> TensorSpec:
    """One model's names for its axes mean nothing to another."""
    return replace(spec, name=name, shape=None if spec.shape is None else spec.wire_shape)
