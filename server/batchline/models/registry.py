"""The models of one server, by name."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from batchline.models.loading import load_model
from batchline.models.model import Model
from batchline.models.profiles import ProfileStore
from batchline.models.source import ModelSource
from batchline.telemetry.observer import ModelObserver
from batchline.telemetry.tracing import Tracing
from batchline_batching.arbiter import Arbiter
from batchline_protos.errors import NotFoundError, SetupError, UnavailableError, shown
from batchline_protos.placement import Placement

log = logging.getLogger("batchline")


class Registry:
    def __init__(
        self,
        sources: Sequence[ModelSource],
        cores: int,
        tracing: Tracing | None = None,
        profiles: ProfileStore | None = None,
    ) -> None:
        self.models: dict[str, Model] = {}
        self.failed: set[str] = set()
        self.tracing = tracing
        self.profiles = profiles
        """None if requests may not be profiled."""
        self.stopping = asyncio.Event()
        self.unrouted = ModelObserver("", "")
        """Counts the requests that name no model that is being served."""
        self._arbiter = Arbiter(cores)
        self._pending: dict[str, ModelSource] = {}
        for source in sources:
            if (first := self._pending.setdefault(source.name, source)) is not source:
                raise SetupError(
                    f"{first.shown_path} and {source.shown_path} would both be named {source.name!r}; "
                    "rename one, or put each in a folder of its own and serve the folders"
                )

    @property
    def ready(self) -> bool:
        return bool(self.models) and not self._pending and not self.stopping.is_set()

    def find(self, name: str, version: str = "") -> Model:
        model = self.models.get(name)
        if model is not None:
            if not version or version == model.version:
                return model
            raise NotFoundError(f"Request for unknown model: {name!r} has no version {shown(version)}")
        if name in self._pending:
            raise UnavailableError(f"model {name!r} is still loading")
        if name in self.failed:
            raise UnavailableError(f"model {name!r} failed to load; see the server's log")
        raise NotFoundError(
            f"Request for unknown model: {shown(name)} is not one of {shown(list(self.models))}"
        )

    def is_ready(self, name: str, version: str = "") -> bool:
        """Raises NotFoundError for a model that will never be."""
        try:
            self.find(name, version)
        except UnavailableError:
            return False
        return not self.stopping.is_set()

    async def load_all(self) -> None:
        """A model that fails stops no other. Raises SetupError only if none is left to serve."""
        for name, source in list(self._pending.items()):
            if self.stopping.is_set():
                return
            started = time.perf_counter()
            try:
                loaded = await asyncio.to_thread(load_model, source, self._arbiter.cores)
            except SetupError as error:
                if not self.models and len(self._pending) == 1:
                    raise
                self.failed.add(name)
                log.error("%s", error)
            else:
                observer = ModelObserver(name, Model.version, self.tracing)
                keep = partial(self.profiles.keep, name) if self.profiles else None
                self.models[name] = Model(loaded, asyncio.get_running_loop(), self._arbiter, observer, keep)
                log.info(
                    "loaded %r on %s in %.2f s; %s",
                    name,
                    _where(loaded.placement),
                    time.perf_counter() - started,
                    loaded.facts.verdict,
                )
            del self._pending[name]

    async def close(self) -> None:
        self.stopping.set()
        outcomes = await asyncio.gather(
            *(model.close() for model in self.models.values()), return_exceptions=True
        )
        for name, error in zip(self.models, outcomes, strict=True):
            if error:
                log.error("model %r did not close cleanly", name, exc_info=error)


def _where(placement: Placement) -> str:
    reasons = [f"not {device}: {reason}" for device, reason in placement.passed_over.items()]
    if placement.fallback and placement.fallback.active:
        reasons.append(f"as a fallback from {placement.fallback.device}")
    elif placement.requested == "auto" and placement.device == "cpu" and not reasons:
        reasons.append("no accelerator was found for it")
    return f"{placement.summary} ({'; '.join(reasons)})" if reasons else placement.summary
