"""A model that is being served. Every transport submits to one of these."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from batchline.models.loading import LoadedModel
from batchline.telemetry.observer import ModelObserver
from batchline_batching.arbiter import Arbiter
from batchline_batching.lanes import Lanes
from batchline_batching.scheduler import Scheduler, lane_count


class Model:
    """Used only on `loop`."""

    version = "1"

    def __init__(
        self, loaded: LoadedModel, loop: asyncio.AbstractEventLoop, arbiter: Arbiter, observer: ModelObserver
    ) -> None:
        self.name = loaded.source.name
        self.options = loaded.source.options
        self.facts = loaded.facts
        self.observer = observer
        self._worker = loaded.worker
        self._executor = ThreadPoolExecutor(
            lane_count(self.facts, self.options, arbiter.cores), f"lane-{self.name}"
        )
        lanes = Lanes(self._worker.run, self.facts, loop, self._executor)
        self.scheduler = Scheduler(self.name, self.facts, self.options, lanes, arbiter, observer)

    async def close(self) -> None:
        """Fails the requests that remain, waits for running batches, and releases the worker."""
        self.scheduler.close()
        await asyncio.to_thread(self._executor.shutdown)
        await asyncio.to_thread(self._worker.close)
