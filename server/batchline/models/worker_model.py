"""A model whose batches a worker runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from batchline.models.loading import LoadedModel
from batchline.models.model import Model
from batchline.models.threads import on_own_thread
from batchline.telemetry.observer import ModelObserver
from batchline_batching.arbiter import Arbiter
from batchline_batching.lanes import Lanes
from batchline_batching.profiler import KeepProfile
from batchline_batching.scheduler import Scheduler
from batchline_protos.facts import ModelFacts
from batchline_protos.placement import Placement


class WorkerModel(Model):
    scheduler: Scheduler

    def __init__(
        self,
        arbiter: Arbiter,
        loaded: LoadedModel,
        observer: ModelObserver,
        keep_profile: KeepProfile | None = None,
    ) -> None:
        """Without `keep_profile`, a request that asks for a profile is refused."""
        super().__init__(loaded.source, loaded.facts, observer)
        loop = asyncio.get_running_loop()
        self._loaded = loaded
        self._worker = loaded.worker
        self._lanes: list[ThreadPoolExecutor] = []
        lanes = Lanes(self._worker.run, self.facts, loop, self._new_lane, keep_profile=keep_profile)
        self.scheduler = Scheduler(self.name, self.facts, self.options, lanes, arbiter, observer)

        def moved(facts: ModelFacts) -> None:
            loop.call_soon_threadsafe(self.scheduler.moved, facts)

        self._worker.watch(moved)

    @property
    def is_ready(self) -> bool:
        return self._worker.is_ready()

    @property
    def placement(self) -> Placement:
        return self._loaded.placement.for_callers()

    async def close(self) -> None:
        self.scheduler.close()
        await on_own_thread(self._release)

    def _release(self) -> None:
        for lane in self._lanes:
            lane.shutdown()
        self._worker.close()

    def _new_lane(self) -> ThreadPoolExecutor:
        self._lanes.append(ThreadPoolExecutor(1, f"lane-{self.name}"))
        return self._lanes[-1]
