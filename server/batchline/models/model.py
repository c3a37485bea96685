"""A model that is being served. Every transport submits to one of these."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from batchline.models.loading import LoadedModel
from batchline.telemetry.observer import ModelObserver
from batchline_batching.arbiter import Arbiter
from batchline_batching.lanes import Lanes
from batchline_batching.profiler import KeepProfile
from batchline_batching.scheduler import Scheduler
from batchline_protos.facts import ModelFacts
from batchline_protos.placement import Placement


class Model:
    """Used only on `loop`."""

    version = "1"

    def __init__(
        self,
        loaded: LoadedModel,
        loop: asyncio.AbstractEventLoop,
        arbiter: Arbiter,
        observer: ModelObserver,
        keep_profile: KeepProfile | None = None,
    ) -> None:
        """Without `keep_profile`, a request that asks for a profile is refused."""
        self.name = loaded.source.name
        self.options = loaded.source.options
        self.facts = loaded.facts
        self.observer = observer
        self._loaded = loaded
        self._worker = loaded.worker
        self._lanes: list[ThreadPoolExecutor] = []
        lanes = Lanes(self._worker.run, self.facts, loop, self._new_lane, keep_profile=keep_profile)
        self.scheduler = Scheduler(self.name, self.facts, self.options, lanes, arbiter, observer)

        def moved(facts: ModelFacts) -> None:
            loop.call_soon_threadsafe(self.scheduler.moved, facts)

        self._worker.watch(moved)

    @property
    def placement(self) -> Placement:
        return self._loaded.placement

    async def close(self) -> None:
        """Fails the requests that remain, waits for running batches, and releases the worker."""
        self.scheduler.close()
        for lane in self._lanes:
            await asyncio.to_thread(lane.shutdown)
        await asyncio.to_thread(self._worker.close)

    def _new_lane(self) -> ThreadPoolExecutor:
        self._lanes.append(ThreadPoolExecutor(1, f"lane-{self.name}"))
        return self._lanes[-1]
