"""`--watch`. It polls, because change notifications don't reach a network volume or follow a swapped link."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from batchline.models.catalog import Catalog
from batchline.models.lifecycle import Entry, State
from batchline.models.stamps import stamp_of
from batchline.models.threads import on_own_thread

log = logging.getLogger("batchline")

Stamps = dict[Entry, int | None]
"""What each model's files look like. None if they are gone."""


class Watcher:
    """Acts on a change once two looks in a row agree, so that a copy in progress is left to finish."""

    def __init__(self, catalog: Catalog) -> None:
        """Make it before the first load, so that a change during that is not missed."""
        self._catalog = catalog
        self._registry = catalog.registry
        self._seen = _stamps(self._registry.entries.values())
        self._acted_on = dict(self._seen)
        self._complaint = ""

    async def run(self, seconds: float) -> None:
        async with asyncio.TaskGroup() as changes:
            while not self._registry.stopping.is_set():
                for entry, stamp in (await self._look()).items():
                    changes.create_task(self._follow(entry, stamp, is_new=entry not in self._acted_on))
                    self._acted_on[entry] = stamp
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._registry.stopping.wait(), seconds)

    async def _look(self) -> Stamps:
        """A look that fails must not be the last."""
        try:
            changes, self._complaint = await self._settled_changes(), ""
        except Exception as error:
            if self._complaint != repr(error):
                log.exception("the served paths could not be looked at; trying again")
            changes, self._complaint = {}, repr(error)
        return changes

    async def _settled_changes(self) -> Stamps:
        gone = await self._catalog.rescan()
        entries = [entry for entry in self._registry.entries.values() if not entry.is_endpoint]
        # What is missing but not gone is on a volume that is away.
        stamps = await on_own_thread(partial(_stamps, entries))
        before, self._seen = (
            self._seen,
            {entry: stamp for entry, stamp in stamps.items() if stamp} | dict.fromkeys(gone),
        )
        self._acted_on = {entry: self._acted_on[entry] for entry in entries if entry in self._acted_on}
        return {
            entry: stamp
            for entry, stamp in self._seen.items()
            if stamp == before.get(entry, 0) and stamp != self._acted_on.get(entry, 0)
        }

    async def _follow(self, entry: Entry, stamp: int | None, *, is_new: bool) -> None:
        if stamp is None:
            await self._catalog.loader.unload(entry)
            self._acted_on.pop(entry, None)
            entry.stamp = None
            return

        def is_due() -> bool:
            # One that a caller has unloaded, or that --load-model left out, stays so.
            is_wanted = entry.state is not State.UNLOADED or (is_new and entry.stamp is None)
            return is_wanted and stamp != entry.stamp

        await self._catalog.load_or_log(entry, is_due)
        await self._retry_pipelines_of(entry)

    async def _retry_pipelines_of(self, step: Entry) -> None:
        for other in list(self._registry.entries.values()):
            if step.versions and step.name in other.steps and other.state is State.FAILED:
                await self._catalog.load_or_log(other)
                await self._retry_pipelines_of(other)


def _stamps(entries: Iterable[Entry]) -> Stamps:
    return {entry: stamp_of(entry.path) for entry in entries}
