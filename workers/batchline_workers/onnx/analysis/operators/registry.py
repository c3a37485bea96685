"""The table of rules, by operator name. Names outside the default domain start with their domain."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.tensors import Tensor

Rule: TypeAlias = Callable[[Node], Tensor | Sequence[Tensor]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[str, Rule] = {}
VERBS: dict[str, str] = {}
"""What each operator does to an axis that it mixes or consumes, as in "normalises over" the rows."""
COPYING: set[str] = set()
"""Operators whose every result element is a copy of an element of the first operand that they read."""


def rule(
    names: str, *, domain: str = "", verb: str = "mixes", copies: bool = False
) -> Callable[[RuleT], RuleT]:
    """Registers a rule for each of the operators in `names`, which spaces separate."""

    def register(function: RuleT) -> RuleT:
        for name in names.split():
            operator = f"{domain}.{name}" if domain else name
            RULES[operator], VERBS[operator] = function, verb
            if copies:
                COPYING.add(operator)
        return function

    return register
