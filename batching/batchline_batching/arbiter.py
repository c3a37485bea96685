"""Shares the cores among the models of one event loop."""

from typing import Protocol


class Contender(Protocol):
    @property
    def cores_held(self) -> int: ...

    def dispatch(self) -> None:
        """Start whatever batches the arbiter now allows."""


class Arbiter:
    """A model's first batch never waits, so no model can starve another. Further ones need free cores, and
    those go first to the model that holds the fewest."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._held = 0
        self._waiting: dict[Contender, None] = {}

    def has_cores_to_spare(self, contender: Contender) -> bool:
        """Whether no other model is running, and one more batch would leave half of the cores unused."""
        return self._held == contender.cores_held and (self._held + 1) * 2 <= self.cores

    def acquire(self, contender: Contender, cores: int, *, insist: bool = False) -> bool:
        """A contender that is refused is told to dispatch when cores come free."""
        if insist or not contender.cores_held or self._held + cores <= self.cores:
            self._held += cores
            return True
        self._waiting[contender] = None
        return False

    def release(self, contender: Contender, cores: int) -> None:
        self._held -= cores
        if not self._waiting:
            contender.dispatch()
            return
        self._waiting.setdefault(contender)
        in_turn = sorted(self._waiting, key=lambda waiter: waiter.cores_held)
        self._waiting.clear()
        for waiter in in_turn:
            waiter.dispatch()
