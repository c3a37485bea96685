"""What a name stands for, and the states that it goes through."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path

from batchline.models.model import Model
from batchline.repository.files import as_unicode
from batchline_protos.errors import without_folders


class State(Enum):
    UNLOADED = auto()
    LOADING = auto()
    FAILED = auto()
    SERVING = auto()
    UPDATING = auto()
    """The old versions serve while the new ones load and warm up."""
    DRAINING = auto()
    """It takes no more requests, and is answering those that it has."""


class Event(Enum):
    LOAD = auto()
    LOADED = auto()
    FAIL = auto()
    UNLOAD = auto()
    DRAINED = auto()


_TRANSITIONS = {
    (State.UNLOADED, Event.LOAD): State.LOADING,
    (State.FAILED, Event.LOAD): State.LOADING,
    (State.SERVING, Event.LOAD): State.UPDATING,
    (State.LOADING, Event.LOADED): State.SERVING,
    (State.UPDATING, Event.LOADED): State.SERVING,
    (State.LOADING, Event.FAIL): State.FAILED,
    (State.UPDATING, Event.FAIL): State.SERVING,
    (State.UNLOADED, Event.UNLOAD): State.DRAINING,
    (State.FAILED, Event.UNLOAD): State.DRAINING,
    (State.SERVING, Event.UNLOAD): State.DRAINING,
    (State.DRAINING, Event.DRAINED): State.UNLOADED,
}


class Entry:
    """Belongs to the event loop. Whoever changes its state holds `turn` from the first event to the last."""

    def __init__(
        self, name: str, path: Path, overrides: Mapping[str, object], *, is_endpoint: bool = False
    ) -> None:
        self.name = name
        self.path = path
        self.overrides = overrides
        self.is_endpoint = is_endpoint
        """A caller made it, as an amdinfer worker. It binds leniently, and its file is not watched."""
        self.state = State.UNLOADED
        self.reason = ""
        """Why its last load failed. It is for callers, and so doesn't say where the repository is."""
        self.versions: dict[str, Model] = {}
        """Oldest first."""
        self.steps: set[str] = set()
        """The models that it needs, if it is a pipeline."""
        self.config = ""
        """What a caller gave in place of its config file. It holds until a caller loads or unloads it."""
        self.stamp: int | None = None
        """That of its files when a load last began."""
        self.turn = asyncio.Lock()

    def begin_load(self) -> None:
        self._on(Event.LOAD)

    def serve(self, models: Sequence[Model]) -> list[Model]:
        """Returns those that they replace."""
        self._on(Event.LOADED)
        return self._swap(models)

    def fail(self, reason: str) -> None:
        self._on(Event.FAIL)
        for folder in (self.path.absolute().parent, self.path.parent):
            reason = reason.replace(f"{folder}{os.sep}", "") if folder.name else reason
        self.reason = as_unicode(without_folders(reason))

    def begin_unload(self) -> list[Model]:
        self._on(Event.UNLOAD)
        self.steps, self.config = set(), ""
        return self._swap(())

    def finish_unload(self) -> None:
        self._on(Event.DRAINED)

    def _on(self, event: Event) -> None:
        self.state = _TRANSITIONS[self.state, event]

    def _swap(self, models: Sequence[Model]) -> list[Model]:
        old, self.versions = list(self.versions.values()), {model.version: model for model in models}
        self.reason = ""
        return old
