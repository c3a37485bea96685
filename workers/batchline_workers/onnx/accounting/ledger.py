"""Adds nodes up into a placement, whatever kind of model they are from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from batchline_protos.placement import CpuNode, Placement

REPLACE = "replace {} with operators that the device takes"


@dataclass(frozen=True)
class Reason:
    text: str
    inferred: bool = True
    fix: str = REPLACE
    """Has a place for the nodes' names. Empty where the node is harmless."""
    culprit: str = ""
    """The name of the node to change, if that is another."""


@dataclass(eq=False)
class Entry:
    name: str
    op: str
    position: int
    """In the user's file."""
    arithmetic: float
    after: Sequence[Entry] = field(repr=False)
    reason: Reason | None = None
    """Why it is on the CPU. None on the device."""
    counted: bool = True
    """False for a node that doesn't run, and only links others."""


def placement_of(entries: Sequence[Entry]) -> Placement:
    """Each entry comes later than those that it is `after`."""
    counted = [entry for entry in entries if entry.counted]
    total = sum(entry.arithmetic for entry in counted) or 1
    return Placement(
        offload=sum(entry.arithmetic for entry in counted if not entry.reason) / total,
        nodes=len(counted),
        cpu_nodes=tuple(
            CpuNode(entry.name, entry.op, entry.reason.text, entry.reason.inferred, entry.arithmetic / total)
            for entry in sorted(counted, key=lambda entry: entry.position)
            if entry.reason
        ),
        partitions=_partitions(entries),
        advice=_advice(entries, total),
    )


def _partitions(entries: Sequence[Entry], moved: Collection[Entry] = ()) -> int:
    """The most times that any path through the graph enters the device."""
    # An odd stage is on the device, and the even one after it on the CPU.
    stages: dict[Entry, int] = {}
    for entry in entries:
        stage = max((stages[each] for each in entry.after), default=0)
        if entry.counted and entry.arithmetic and stage % 2 != (not entry.reason or entry in moved):
            stage += 1
        stages[entry] = stage
    return (max(stages.values(), default=0) + 1) // 2


def _advice(entries: Sequence[Entry], total: float) -> str:
    reasons = {entry.name: (entry, entry.reason) for entry in entries if entry.reason and entry.reason.fix}
    groups: dict[tuple[str, str], dict[Entry, Entry]] = defaultdict(dict)
    for entry, reason in reasons.values():
        culprit, its_reason = reasons.get(reason.culprit, (entry, reason))
        # One change of datatype or rank mends operators of every kind.
        groups[culprit.op if its_reason.fix == REPLACE else "", its_reason.fix][entry] = culprit
    if not groups:
        return ""
    gains = {key: sum(entry.arithmetic for entry in group) for key, group in groups.items()}
    _, fix = best = max(gains, key=gains.__getitem__)
    first, *others = sorted(set(groups[best].values()), key=lambda entry: entry.position)
    nodes = f"{first.op} {first.name!r}" + (f" and {len(others)} more like it" if others else "")
    share = gains[best] / total
    amount = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    now, then = _partitions(entries), _partitions(entries, groups[best])
    joined = f" and cut its partitions from {now} to {then}" if then < now else ""
    return f"{fix.replace('{}', nodes)}, which would move {amount} of the arithmetic to the device{joined}"
