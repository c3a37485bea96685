"""The models of one server, by name. `Loader` changes them, and everything else only looks."""

import asyncio

from batchline.models.lifecycle import Entry, State
from batchline.models.model import Model
from batchline.models.profiles import ProfileStore
from batchline.telemetry.observer import ModelObserver
from batchline.telemetry.tracing import Tracing
from batchline_protos.errors import NotFoundError, UnavailableError, shown


class Registry:
    def __init__(self, tracing: Tracing | None = None, profiles: ProfileStore | None = None) -> None:
        self.entries: dict[str, Entry] = {}
        self.models: dict[str, Model] = {}
        """The latest version of each that is being served."""
        self.tracing = tracing
        self.profiles = profiles
        """None if requests may not be profiled."""
        self.started = False
        """Start-up loading has ended."""
        self.may_be_empty = False
        """Models can come later, so having none is no failure."""
        self.leaving = False
        """It says that it is not ready, and serves all the same."""
        self.stopping = asyncio.Event()
        self.unrouted = ModelObserver("", "")
        """Counts the requests that name no model that is being served."""

    @property
    def ready(self) -> bool:
        if not self.started or self.leaving:
            return False
        return any(model.is_ready for model in self.models.values()) if self.models else self.may_be_empty

    def served(self, name: str = "") -> list[Model]:
        """Every version of one model, or of all."""
        entries = [self.entries[name]] if name else self.entries.values()
        return [model for entry in entries for model in entry.versions.values()]

    def find(self, name: str, version: str = "") -> Model:
        model = self.models.get(name)
        if model is not None:
            if not version:
                return model
            if model := self.entries[name].versions.get(version):
                return model
            raise NotFoundError(f"Request for unknown model: {name!r} has no version {shown(version)}")
        entry = self.entries.get(name)
        if entry is None:
            raise NotFoundError(
                f"Request for unknown model: {shown(name)} is not one of {shown(list(self.models))}"
            )
        if entry.state is State.LOADING:
            raise UnavailableError(f"model {name!r} is still loading")
        if entry.state is State.FAILED:
            raise UnavailableError(f"model {name!r} failed to load; the repository index gives the reason")
        raise NotFoundError(f"Request for unknown model: {name!r} is not loaded")

    def is_ready(self, name: str, version: str = "") -> bool:
        """Raises NotFoundError for a model that is not on its way to being."""
        try:
            return self.find(name, version).is_ready and not self.leaving
        except UnavailableError:
            return False
        except NotFoundError:
            # This needs no key, so it doesn't list the models.
            raise NotFoundError(f"Request for unknown model: {shown(name)} is not served") from None
