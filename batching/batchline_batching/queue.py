"""The jobs that wait for one model."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from batchline_batching.job import Job

Group: TypeAlias = dict[Job, None]
"""Jobs of one priority that may share a batch, oldest first. Never empty."""


class Queue:
    """Each job is in its priority's line, which says who is next, and in its group, which says with whom."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self.depth = 0
        self._nbytes = 0
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._lines: dict[int, OrderedDict[Job, None]] = {}
        self._groups: dict[Hashable, Group] = {}

    def __iter__(self) -> Iterator[Job]:
        return (job for line in self._lines.values() for job in line)

    def offer(self, job: Job, *, insist: bool = False) -> bool:
        """Adds the job if it has room."""
        depth, nbytes = self.depth + 1, self._nbytes + job.nbytes
        if not (self._may_hold(depth, nbytes) or insist):
            return False
        try:
            self._groups[job.group][job] = None
        except KeyError:
            self._groups[job.group] = {job: None}
            if job.priority not in self._lines:
                self._lines[job.priority] = OrderedDict()
        self._lines[job.priority][job] = None
        self.depth, self._nbytes = depth, nbytes
        return True

    def _may_hold(self, depth: int, nbytes: int) -> bool:
        """A lone job may have any size, so that the bound on bytes never refuses one for good."""
        return (depth <= self._max_requests and nbytes <= self._max_bytes) or depth == 1

    def displaced_by(self, job: Job) -> list[Job] | None:
        """The jobs of lower priority, lowest and newest first, whose removal makes room. None if none do."""
        displaced: list[Job] = []
        depth, nbytes = self.depth + 1, self._nbytes + job.nbytes
        for priority in sorted((each for each in self._lines if each > job.priority), reverse=True):
            for candidate in reversed(self._lines[priority]):
                if candidate.promised:
                    continue
                displaced.append(candidate)
                depth, nbytes = depth - 1, nbytes - candidate.nbytes
                if self._may_hold(depth, nbytes):
                    return displaced
        return None

    def add_first(self, jobs: list[Job]) -> None:
        """Puts jobs at the front of their line, as a group of their own, whatever the bounds."""
        group = object()
        for job in jobs:
            job.group = group
            self.offer(job, insist=True)
        for job in reversed(jobs):
            self._lines[job.priority].move_to_end(job, last=False)

    def take(self, jobs: list[Job]) -> None:
        """As `remove`, for jobs that are all waiting. As a rule they are all that is."""
        if len(jobs) < self.depth:
            self.remove(jobs)
        else:
            self._lines.clear()
            self._groups.clear()
            self.depth = self._nbytes = 0

    def remove(self, jobs: list[Job]) -> None:
        """The jobs are of one group. Any that aren't waiting are ignored."""
        first = jobs[0]
        group = self._groups.get(first.group)
        if group is None:
            return
        line = self._lines[first.priority]
        for job in jobs:
            if job in group:
                del group[job], line[job]
                self.depth -= 1
                self._nbytes -= job.nbytes
        if not group:
            del self._groups[first.group]
        if not line:
            del self._lines[first.priority]

    def priorities(self) -> list[int]:
        """Those that have jobs, highest first."""
        return sorted(self._lines)

    def first_group(self, priority: int | None = None) -> Group:
        """The one with the oldest job of a priority: by default, of the highest."""
        return self._groups[next(iter(self._lines[priority or min(self._lines)])).group]

    def group(self, key: Hashable) -> Group | None:
        return self._groups.get(key)
