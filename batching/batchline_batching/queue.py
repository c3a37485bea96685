"""The jobs that wait for one model."""

import heapq
from collections.abc import Hashable
from typing import TypeAlias

from batchline_batching.job import Job

Group: TypeAlias = dict[Job, None]
"""Jobs of one priority that may share a batch, oldest first. Never empty."""


class Queue:
    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self.depth = 0
        self._nbytes = 0
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._groups: dict[tuple[int, Hashable], Group] = {}

    def has_room(self, job: Job, without_jobs: int = 0, without_bytes: int = 0) -> bool:
        """An empty queue takes a job of any size, so that the bound on bytes never refuses one for good."""
        others = self.depth - without_jobs
        return not others or (
            others < self._max_requests and self._nbytes - without_bytes + job.nbytes <= self._max_bytes
        )

    def displaced_by(self, job: Job) -> list[Job] | None:
        """The jobs of lower priority, lowest and newest first, whose removal makes room. None if none do."""
        lower = [group for (priority, _), group in self._groups.items() if priority > job.priority]
        displaced: list[Job] = []
        nbytes = 0
        for candidate in heapq.merge(*map(reversed, lower), key=_turn, reverse=True):
            displaced.append(candidate)
            nbytes += candidate.nbytes
            if self.has_room(job, len(displaced), nbytes):
                return displaced
        return None

    def add(self, job: Job) -> None:
        """Does not check the bounds: a job that is retried must never be refused."""
        group = self._groups.get((job.priority, job.group))
        if group is None:
            self._groups[job.priority, job.group] = {job: None}
        else:
            group[job] = None
        self.depth += 1
        self._nbytes += job.nbytes

    def remove(self, jobs: list[Job]) -> None:
        """The jobs are of one group. Any that aren't waiting are ignored."""
        key = (jobs[0].priority, jobs[0].group)
        group = self._groups.get(key)
        if group is None:
            return
        for job in jobs:
            if job in group:
                del group[job]
                self.depth -= 1
                self._nbytes -= job.nbytes
        if not group:
            del self._groups[key]

    def first_group(self) -> Group:
        """The one with the oldest job of the highest priority."""
        groups = self._groups.values()
        return next(iter(groups)) if len(groups) == 1 else min(groups, key=_group_turn)

    def groups_in_turn(self) -> list[Group]:
        return sorted(self._groups.values(), key=_group_turn)


def _turn(job: Job) -> tuple[int, float]:
    return job.priority, job.received


def _group_turn(group: Group) -> tuple[int, float]:
    return _turn(next(iter(group)))
