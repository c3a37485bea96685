"""Learns what a batch costs from the batches that have run."""

from collections import deque
from itertools import combinations

import numpy as np

from batchline_protos.datatypes import Array

_SAMPLES_PER_CELL = 5
_SAMPLES_BETWEEN_FITS = 128
# A fit takes as long as several batches of a tiny model, so it also waits for this much work.
_SECONDS_BETWEEN_FITS = 0.05


class CostCurve:
    """seconds = overhead + rows * size * (linear + quadratic * size), where size is the elements in a row.

    The overhead is what batching saves; the quadratic term is attention's. Samples are kept in cells, by
    the powers of two of their rows and size, and each cell has one vote in the fit. So steady traffic,
    whose batches are all alike, does not crowd out what other batches showed.
    """

    def __init__(self) -> None:
        self.samples = 0
        self.most_rows = 0
        self.overhead = 0.0
        self._linear = 0.0
        self._quadratic = 0.0
        self._unfitted_seconds = 0.0
        self._cells: dict[tuple[int, int], deque[tuple[int, int, float]]] = {}

    def row_seconds(self, size: int) -> float:
        return size * (self._linear + self._quadratic * size)

    def seconds(self, rows: int, size: int) -> float:
        return self.overhead + rows * self.row_seconds(size)

    def record(self, rows: int, size: int, seconds: float) -> None:
        key = (rows.bit_length(), size.bit_length())
        cell = self._cells.get(key)
        if cell is None:
            cell = self._cells[key] = deque(maxlen=_SAMPLES_PER_CELL)
        filling = len(cell) < _SAMPLES_PER_CELL
        cell.append((rows, size, max(seconds, 1e-7)))
        self.samples += 1
        self.most_rows = max(self.most_rows, rows)
        self._unfitted_seconds += seconds
        is_due = self.samples % _SAMPLES_BETWEEN_FITS == 0 and self._unfitted_seconds > _SECONDS_BETWEEN_FITS
        if filling or is_due:
            self._unfitted_seconds = 0.0
            self._fit()

    def _fit(self) -> None:
        # A cell's lower median ignores a cold first run, and one that lost its core for a while.
        votes = [
            sorted(cell, key=lambda sample: sample[2] / (sample[0] * sample[1]))[(len(cell) - 1) // 2]
            for cell in self._cells.values()
        ]
        if len(votes) == 1:
            # One point can't tell the overhead from the work, so suppose that they are equal.
            rows, size, seconds = votes[0]
            self.overhead, self._linear, self._quadratic = seconds / 2, seconds / 2 / (rows * size), 0.0
            return
        all_rows, sizes, times = np.array(votes).T
        terms = [np.ones_like(times), all_rows * sizes]
        if len({size_class for _, size_class in self._cells}) >= 3:
            terms.append(all_rows * sizes**2)
        # Dividing by the time makes errors relative, so that small batches count as much as large ones.
        fitted = _non_negative_fit(np.stack(terms, axis=1) / times[:, None])
        self.overhead, self._linear, self._quadratic = [*fitted, 0.0][:3]


def _non_negative_fit(terms: Array) -> list[float]:
    """The weights, none negative, that bring `terms @ weights` nearest to all ones."""
    scale = np.linalg.norm(terms, axis=0)
    scaled, ones = terms / scale, np.ones(len(terms))
    columns = range(terms.shape[1])
    best, least_error = np.zeros(len(columns)), np.inf
    for count in reversed(columns):
        for chosen in combinations(columns, count + 1):
            weights = np.zeros(len(columns))
            weights[list(chosen)] = np.linalg.lstsq(scaled[:, chosen], ones)[0]
            error = float(np.linalg.norm(scaled @ weights - ones))
            if weights.min() >= 0 and error < least_error:
                best, least_error = weights, error
        if best.all():
            break
    return [float(weight) for weight in best / scale]
