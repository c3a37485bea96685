"""The repository API: what callers may see of the models' states, and do to them."""

import logging
from collections.abc import Mapping

from batchline.models.catalog import Catalog
from batchline.models.lifecycle import Entry, State
from batchline_protos.errors import ForbiddenError, InvalidInputError, NotFoundError, SetupError, shown

log = logging.getLogger("batchline")

_STATES = {State.LOADING: "LOADING", State.DRAINING: "UNLOADING"}


class Control:
    def __init__(self, catalog: Catalog, *, allowed: bool) -> None:
        self.catalog = catalog
        self.registry = catalog.registry
        self.allowed = allowed

    async def index(self, *, only_ready: bool = False) -> list[dict[str, str]]:
        """A model that serves has a reason if its last update failed."""
        if self.allowed:
            await self.catalog.rescan()
        rows = []
        for name, entry in sorted(self.registry.entries.items()):
            reason = entry.reason or ("unloaded" if entry.state is State.UNLOADED else "")
            if not entry.versions:
                rows.append(
                    {"name": name, "state": _STATES.get(entry.state, "UNAVAILABLE"), "reason": reason}
                )
            for version, model in entry.versions.items():
                state, why = ("READY", reason) if model.is_ready else ("UNAVAILABLE", "it is not answering")
                rows.append({"name": name, "version": version, "state": state, "reason": why})
        return [row for row in rows if row["state"] == "READY" or not only_ready]

    async def load(self, name: str, parameters: Mapping[str, object]) -> None:
        """Returns once it serves, and whatever it replaced has drained."""
        self.require_permission()
        if any(key.startswith("file:") for key in parameters):
            raise ForbiddenError("a model's files can't be uploaded; put them in the repository, and load it")
        config = parameters.get("config", "")
        if not isinstance(config, str):
            raise InvalidInputError(f"parameter 'config': expected JSON in a string, got {shown(config)}")
        await self.catalog.rescan()
        await self.load_entry(self._entry(name), config)

    async def load_entry(self, entry: Entry, config: str = "") -> None:
        self.require_permission()
        try:
            await self.catalog.loader.load(entry, config)
        except SetupError as error:
            log.error("%s", error)
            raise InvalidInputError(f"failed to load {entry.name!r}: {entry.reason}") from None

    async def unload(self, name: str, parameters: Mapping[str, object]) -> None:
        """With `unload_dependents`, a pipeline's steps go too, unless another pipeline has them."""
        self.require_permission()
        entry = self._entry(name)
        steps = entry.steps if parameters.get("unload_dependents") is True else ()
        await self.catalog.loader.unload(entry)
        for step in steps:
            entries = self.registry.entries
            if step in entries and not any(
                step in other.steps and other.versions for other in entries.values()
            ):
                await self.unload(step, parameters)

    def require_permission(self) -> None:
        if not self.allowed:
            raise ForbiddenError(
                "callers load and unload only if the server is started with --model-control-mode explicit"
            )

    def _entry(self, name: str) -> Entry:
        if name not in self.registry.entries:
            raise NotFoundError(f"Request for unknown model: {shown(name)} is not in the repository")
        return self.registry.entries[name]
