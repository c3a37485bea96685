"""Results as a table for people and as plain data for programs."""

import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ratio:
    median: float
    lowest: float
    highest: float

    @classmethod
    def of_rounds(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Ratio":
        """Divides within each round, which cancels a machine's slow spells."""
        ratios = [mine / other if other else math.inf for mine, other in zip(ours, theirs, strict=True)]
        return cls(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({self.lowest:.2f}-{self.highest:.2f})"


Cell = str | int | float | Ratio | None
Row = dict[str, Cell]


@dataclass(frozen=True)
class Report:
    title: str
    rows: list[Row]
    """All have the same keys, which head the columns."""
    faults: list[str] = field(default_factory=list)
    """Batchline's errors and wrong answers. Any of them fails the run; being slow does not."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        table = [list(row) for row in self.rows[:1]] + [list(map(_format, row.values())) for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        remarks = [f"  {note}" for note in self.notes] + [f"  FAULT: {fault}" for fault in self.faults]
        return "\n".join([self.title, *lines, *remarks])


def announce(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _format(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
    return "-" if cell is None else str(cell)
