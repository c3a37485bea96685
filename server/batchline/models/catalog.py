"""Keeps the registry's entries in step with the paths that are served."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from batchline.models.bundle import is_bundle
from batchline.models.lifecycle import Entry
from batchline.models.loader import Loader
from batchline.models.threads import on_own_thread
from batchline.repository.layout import find_model, scan
from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")


class Catalog:
    def __init__(self, loader: Loader, paths: Sequence[Path], overrides: Mapping[str, object]) -> None:
        """Raises SetupError for a path that is not there, and for two models of one name."""
        self.loader = loader
        self.registry = loader.registry
        self.paths = paths
        self.overrides = overrides
        self._found = [self._scan(path) for path in paths]
        self._listed: dict[str, Entry] = {}
        """The entries that came from a scan. Others are a pipeline's steps, or were added by a caller."""
        for name, path in self._models():
            if first := self._listed.get(name):
                raise SetupError(
                    f"{first.path} and {path} would both be named {name!r}; rename one, or put each in a "
                    "folder of its own and serve the folders"
                )
            self._listed[name] = Entry(name, path, overrides)
        self.registry.entries |= self._listed
        for path in paths:
            if path.is_file() and not is_bundle(path):
                find_model(path, overrides)  # A file of the wrong kind is a slip in the command.

    async def load_at_start(self, names: Collection[str] = ()) -> None:
        """Those that are named, or else all. One that fails stops no other. Raises SetupError only if the
        server is left with nothing to do."""
        registry = self.registry
        if unknown := [name for name in names if name not in self._listed and name != "*"]:
            raise SetupError(
                f"--load-model: there is no model {unknown[0]!r}; there are {list(self._listed)}"
            )
        entries = [entry for name, entry in self._listed.items() if not names or {name, "*"} & set(names)]
        if len(entries) == 1 and not registry.may_be_empty:
            await self.loader.load(entries[0])
        else:
            await asyncio.gather(*map(self.load_or_log, entries))
        if not (registry.models or registry.may_be_empty):
            where = ", ".join(map(str, self.paths))
            raise SetupError(
                f"none of the models in {where} can be served" if entries else f"{where} holds no model"
            )
        registry.started = True

    async def load_or_log(self, entry: Entry, is_due: Callable[[], bool] | None = None) -> None:
        try:
            await self.loader.load(entry, is_due=is_due)
        except SetupError as error:
            if not self.registry.stopping.is_set():
                log.error("%s%s", error, "; what was loaded before goes on serving" * bool(entry.versions))

    async def rescan(self) -> list[Entry]:
        """Lists what is new, and returns the entries that have gone. Loads and unloads nothing."""
        await on_own_thread(self._scan_all)
        on_disk: dict[str, Path] = {}
        for name, path in self._models():
            # Of two that claim one name, the one that has it keeps it.
            if name not in on_disk or (name in self._listed and self._listed[name].path == path):
                on_disk[name] = path
        for name, path in on_disk.items():
            if name in self._listed:
                self._listed[name].path = path
            elif name not in self.registry.entries:
                self._listed[name] = self.registry.entries[name] = Entry(name, path, self.overrides)
        gone = [entry for name, entry in self._listed.items() if name not in on_disk]
        for entry in gone:
            if not (entry.versions or entry.turn.locked()):
                del self._listed[entry.name], self.registry.entries[entry.name]
        return gone

    def _models(self) -> list[tuple[str, Path]]:
        return [model for models in self._found for model in models]

    def _scan_all(self) -> None:
        for place, path in enumerate(self.paths):
            # A volume that is away for a moment must not take its models with it.
            with suppress(SetupError, OSError):
                self._found[place] = self._scan(path)

    def _scan(self, path: Path) -> list[tuple[str, Path]]:
        return [(str(self.overrides.get("name") or name), found) for name, found in scan(path)]
