"""A histogram that takes a batch's observations at once, and sorts them into buckets only now and then."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_UNSORTED = 2048


@dataclass(slots=True)
class Tally:
    count: int = 0
    sum: float = 0.0


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self._counts = np.zeros(len(bounds) + 1, np.int64)
        self._sum = 0.0
        self._unsorted: list[float] = []

    def observe(self, values: list[float]) -> None:
        self._unsorted += values
        if len(self._unsorted) > _MAX_UNSORTED:
            self._sort()

    def total(self) -> Tally:
        self._sort()
        return Tally(int(self._counts.sum()), self._sum)

    def cumulative_counts(self) -> list[int]:
        """For each bound and then infinity, how many observations were at or below it."""
        self._sort()
        return [int(count) for count in self._counts.cumsum()]

    def _sort(self) -> None:
        if self._unsorted:
            values = np.array(self._unsorted)
            self._unsorted.clear()
            self._counts += np.bincount(np.searchsorted(self.bounds, values), minlength=len(self._counts))
            self._sum += float(values.sum())
