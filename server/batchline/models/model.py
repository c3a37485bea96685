"""One version of a model that is being served. Every transport submits to one of these."""

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

from batchline.models.source import ModelSource
from batchline.telemetry.observer import ModelObserver
from batchline_batching.job import Callback, Job
from batchline_protos.errors import BatchlineError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Request
from batchline_protos.placement import Placement

if TYPE_CHECKING:
    from batchline.tasks.front import Front

_DRAIN_POLL_SECONDS = 0.005


class Intake(Protocol):
    """Takes requests, as the batcher's `Scheduler` does and on the same terms."""

    @property
    def queue_depth(self) -> int: ...

    @property
    def max_rows(self) -> int: ...

    @property
    def is_idle(self) -> bool: ...

    def submit(
        self, request: Request, callback: Callback, received: float, trace: Any = None, promised: bool = False
    ) -> Job: ...

    def fail(self, job: Job, error: BatchlineError) -> None: ...


class Model(ABC):
    """Used only on the event loop."""

    scheduler: Intake

    def __init__(self, source: ModelSource, facts: ModelFacts, observer: ModelObserver) -> None:
        self.source = source
        self.name = source.name
        self.version = source.version
        self.options = source.options
        self.declared = source.declared
        self.facts = facts
        self.observer = observer
        self.holds = 0
        """How many admitted pipeline requests count on this very model."""
        self.front: Front | None = None
        """For callers who send images or text."""

    def parts(self) -> list["Model"]:
        """Whatever stands in front of it, and then itself: the order in which they drain."""
        return [*(self.front.parts if self.front else ()), self]

    @property
    @abstractmethod
    def is_ready(self) -> bool: ...

    @property
    @abstractmethod
    def placement(self) -> Placement: ...

    async def drain(self) -> None:
        """Returns once all that it has accepted is answered. Polling spares each request the bookkeeping."""
        while self.holds or not self.scheduler.is_idle:  # noqa: ASYNC110
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    @abstractmethod
    async def close(self) -> None:
        """Fails the requests that remain, and releases what it holds."""
