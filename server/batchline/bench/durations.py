"""Percentiles of any number of durations, in bounded memory."""

import math
from collections import defaultdict

from msgspec import Struct

# Buckets are 1% wide, so fewer than 3,000 span a microsecond to a month.
_BUCKETS_PER_E = 100
_LEAST_SECONDS = 1e-6


class Percentiles(Struct, frozen=True):
    """In milliseconds."""

    p50: float
    p90: float
    p99: float
    max: float


class Durations:
    def __init__(self) -> None:
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._longest = 0.0

    def add(self, seconds: float) -> None:
        self._counts[math.floor(math.log(max(seconds, _LEAST_SECONDS)) * _BUCKETS_PER_E)] += 1
        if seconds > self._longest:
            self._longest = seconds

    def percentiles(self) -> Percentiles | None:
        if not self._counts:
            return None
        durations = (*map(self._percentile, (50, 90, 99)), self._longest)
        return Percentiles(*(round(seconds * 1000, 4) for seconds in durations))

    def _percentile(self, percent: int) -> float:
        remaining = sum(self._counts.values()) * percent / 100
        for bucket in sorted(self._counts):
            remaining -= self._counts[bucket]
            if remaining <= 0:
                break
        return min(math.exp((bucket + 0.5) / _BUCKETS_PER_E), self._longest)
