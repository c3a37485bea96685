"""amdinfer's calls for loading and for hardware, which both transports serve."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count
from pathlib import Path

from batchline.dialects.amdinfer.load_parameters import is_shared, refuse_chain, served_file, worker_options
from batchline.models.control import Control
from batchline.models.lifecycle import Entry, State
from batchline.models.threads import on_own_thread
from batchline_protos.errors import NotFoundError, UnavailableError, UnsupportedError, shown
from batchline_workers.devices.doctor.dpu import query_cores

log = logging.getLogger("batchline")

MAX_ENDPOINTS = 64
_QUERY_SECONDS = 30


@dataclass
class _Endpoint:
    entry: Entry
    loading: asyncio.Task[None]
    instances: int = 1
    """How many unloads it takes to remove it. All of them are one model, whose lanes run side by side."""

    @property
    def stays(self) -> bool:
        return self.instances > 0 and self.entry.state is not State.DRAINING


class AmdinferService:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._registry = control.registry
        self._endpoints: dict[str, _Endpoint] = {}

    def model_list(self) -> list[str]:
        return sorted(self._registry.models)

    async def has_hardware(self, name: str, number: int) -> bool:
        """Whether that many DPU cores are of this kind, as in DPUCZDX8G. Below zero, any number will do."""
        cores, _ = await asyncio.shield(self._dpu_query)
        found = sum(core.startswith((f"{name}_", f"{name},")) for core in cores)
        return found >= (1 if number < 0 else number)

    async def load_worker(self, worker: str, parameters: Mapping[str, object]) -> str:
        """Returns the endpoint's name, once it serves. Equal parameters give the same endpoint."""
        self._control.require_permission()
        catalog, worker = self._control.catalog, worker.lower()
        options, shared = worker_options(worker, parameters), is_shared(parameters)
        # The server's flags beat a caller's word, but for those that pick some other model.
        options |= {
            key: value for key, value in catalog.overrides.items() if key not in ("name", "file", "worker")
        }
        path = await on_own_thread(partial(served_file, parameters.get("model"), catalog.paths))
        self._forget_unserved()
        for endpoint in self._endpoints.values():
            if endpoint.stays and (endpoint.entry.path, endpoint.entry.overrides) == (path, options):
                endpoint.instances += not shared
                break
        else:
            endpoint = self._add(worker, path, options)
        try:
            await asyncio.shield(endpoint.loading)
        finally:
            self._forget_unserved()
        return endpoint.entry.name

    async def load_model(self, name: str, version: str, parameters: Mapping[str, object]) -> None:
        """Loads the versions that the model's policy picks, of which `version` must be one if it is given."""
        self._control.require_permission()
        refuse_chain(parameters)
        was_served = name in self._registry.models
        await self._control.load(name, parameters)
        if ignored := [key for key in parameters if key != "config"]:
            log.warning("model %r: ignoring the load parameters %s; use its model.toml", name, shown(ignored))
        if not version:
            return
        try:
            self._registry.find(name, version)
        except NotFoundError:
            if not was_served:
                await self._control.unload(name, {})
            raise

    async def unload(self, name: str, version: str, parameters: Mapping[str, object]) -> None:
        """Of an endpoint or a model: amdinfer's callers use either call for either."""
        self._control.require_permission()
        if version and self._registry.served(self._registry.find(name, version).name)[1:]:
            raise UnsupportedError(
                f"one version of {name!r} can't be unloaded alone; unload the model, or remove that "
                "version's folder and load it again"
            )
        if endpoint := self._endpoints.get(name):
            endpoint.instances = max(0, endpoint.instances - 1)
            if endpoint.instances:
                return
        await self._control.unload(name, parameters)
        self._forget_unserved()

    @cached_property
    def _dpu_query(self) -> asyncio.Future[tuple[list[str], str]]:
        """Made once, so that callers can't start processes at will."""
        return on_own_thread(partial(query_cores, _QUERY_SECONDS))

    def _add(self, worker: str, path: Path, options: Mapping[str, object]) -> _Endpoint:
        if len(self._endpoints) >= MAX_ENDPOINTS:
            raise UnavailableError(f"there are already {MAX_ENDPOINTS} worker endpoints; unload one first")
        names = chain([worker], (f"{worker}-{number}" for number in count()))
        name = next(name for name in names if name not in self._registry.entries)
        entry = self._registry.entries[name] = Entry(name, path, options, is_endpoint=True)
        self._endpoints[name] = _Endpoint(entry, asyncio.create_task(self._control.load_entry(entry)))
        return self._endpoints[name]

    def _forget_unserved(self) -> None:
        """Those that failed to load, and those that were unloaded by whatever call."""
        for name, endpoint in list(self._endpoints.items()):
            if endpoint.loading.done() and endpoint.entry.state in (State.UNLOADED, State.FAILED):
                del self._endpoints[name], self._registry.entries[name]
