"""Loads, updates and unloads the registry's models. Each changes alone, so a slow one delays no other."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from batchline.allocator import give_back_memory
from batchline.models.lifecycle import Entry, State
from batchline.models.loading import LoadedModel, blaming, load_model
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.models.source import ModelSource
from batchline.models.stamps import stamp_of
from batchline.models.threads import on_own_thread
from batchline.models.worker_model import WorkerModel
from batchline.pipelines.pipeline import Pipeline
from batchline.repository.layout import find_versions
from batchline.tasks.front import Front, LoadedTask, load_task
from batchline.telemetry.observer import ModelObserver
from batchline_batching.arbiter import Arbiter
from batchline_protos.errors import SetupError
from batchline_protos.messages import Parameters
from batchline_protos.placement import Placement
from batchline_protos.profile import Profile
from batchline_workers.scratch import with_scratch_advice

log = logging.getLogger("batchline")

_HEAD_START_SECONDS = 1
"""Loads begin one for each core, but one that takes longer than this lets the next begin."""


class Loader:
    """A change that has begun runs to its end, whether or not anyone still waits for it."""

    def __init__(
        self,
        registry: Registry,
        cores: int,
        keep_profile: Callable[[str, Profile], Parameters] | None = None,
        *,
        quiet: bool = False,
    ) -> None:
        self.registry = registry
        self._level = logging.DEBUG if quiet else logging.INFO
        self._keep_profile = keep_profile
        self._arbiter = Arbiter(cores)
        self._starts = asyncio.Semaphore(cores)
        self._changes: set[asyncio.Task[None]] = set()
        self._retiring: set[Model] = set()
        self._closed = False

    def load(
        self, entry: Entry, config: str | None = None, is_due: Callable[[], bool] | None = None
    ) -> asyncio.Future[None]:
        """Loads it, or updates it if it is being served. The future raises SetupError if that fails.
        Without a `config` it keeps the one that it has. `is_due` is asked once earlier changes have ended."""
        return self._begin(self._load(entry, config, is_due))

    def unload(self, entry: Entry) -> asyncio.Future[None]:
        """The future is done once its requests are answered and its memory is free."""
        return self._begin(self._unload(entry))

    async def close(self) -> None:
        """Fails the requests that remain."""
        self._closed = True
        self.registry.stopping.set()
        await self._close([*self.registry.served(), *self._retiring])
        await asyncio.gather(*self._changes, return_exceptions=True)

    def _begin(self, change: Coroutine[None, None, None]) -> asyncio.Future[None]:
        task = asyncio.create_task(change)
        self._changes.add(task)
        task.add_done_callback(self._changes.discard)
        return asyncio.shield(task)

    async def _load(self, entry: Entry, config: str | None, is_due: Callable[[], bool] | None) -> None:
        async with entry.turn:
            if is_due and not is_due():
                return
            entry.begin_load()
            config = entry.config if config is None else config
            steps, sources, models = entry.steps, [], []
            try:
                entry.stamp = await on_own_thread(partial(stamp_of, entry.path))
                sources = await on_own_thread(partial(_sources, entry, config))
                for source in sources:
                    models.append(await self._build(entry, source, is_callers=bool(config)))
                    self._refuse_if_stopping()
            except Exception as error:
                failure = _as_failure(entry, error)
                entry.fail(str(failure))
                if entry.versions:
                    entry.steps = steps
                else:
                    entry.config = config
                await self._close(models)
                await _close_bundles(sources)
                raise failure from None
            entry.steps = {step.model for model in models for step in model.options.steps}
            entry.config = config
            self.registry.models[entry.name] = models[-1]
            await self._retire(entry.serve(models))

    async def _unload(self, entry: Entry) -> None:
        async with entry.turn:
            was_served = self.registry.models.pop(entry.name, None) is not None
            await self._retire(entry.begin_unload())
            entry.finish_unload()
        if was_served:
            log.log(self._level, "unloaded %r", entry.name)

    async def _build(self, entry: Entry, source: ModelSource, *, is_callers: bool) -> Model:
        # Counters go on from where the replaced model's were.
        old = entry.versions.get(source.version)
        observers = {part.observer.name: part.observer for part in (old.parts() if old else ())}

        def observer(name: str) -> ModelObserver:
            return observers.get(name) or ModelObserver(name, source.version, self.registry.tracing)

        label = repr(source.name) + (f" version {source.version}" if source.version != "1" else "")
        if source.options.steps:
            with blaming(source):
                await self._load_steps(entry, source, is_callers=is_callers)
                pipeline = Pipeline(source, self.registry.find, observer(source.name))
            log.log(self._level, "loaded %s, a pipeline of %s", label, pipeline.facts.details["steps"])
            return pipeline
        async with self._starts:
            self._refuse_if_stopping()
            started = time.perf_counter()
            loading = on_own_thread(partial(_load_with_task, source, self._arbiter.cores))
            await asyncio.wait([loading], timeout=_HEAD_START_SECONDS)
        loaded, task = await loading
        seconds = time.perf_counter() - started
        try:
            where = _where(loaded.placement)
            model = self._start(loaded, task, observer)
        except Exception:
            await on_own_thread(partial(_close_workers, loaded, task))
            raise
        log.log(self._level, "loaded %s on %s in %.2f s; %s", label, where, seconds, loaded.facts.verdict)
        return model

    def _start(
        self, loaded: LoadedModel, task: LoadedTask | str | None, observer: Callable[[str], ModelObserver]
    ) -> Model:
        name = loaded.source.name
        keep_profile = partial(self._keep_profile, name) if self._keep_profile else None
        model = WorkerModel(self._arbiter, loaded, observer(name), keep_profile)
        if task:
            model.front = Front(model, task, observer, partial(WorkerModel, self._arbiter))
        return model

    async def _load_steps(self, entry: Entry, source: ModelSource, *, is_callers: bool) -> None:
        names = dict.fromkeys(step.model for step in source.options.steps)
        entry.steps = entry.steps.union(names)
        if cycle := self._way_to(entry.name, entry, []):
            raise SetupError(f"it contains itself: {' -> '.join([entry.name, *cycle])}")
        # A caller's config can't reach past the served paths.
        if is_callers and (unknown := names.keys() - self.registry.entries.keys()):
            raise SetupError(f"its step {min(unknown)!r} is not in the repository")
        steps = [self.registry.entries.get(name) or self._beside(entry, name) for name in names]
        await asyncio.gather(*map(self._await_step, steps))

    async def _await_step(self, step: Entry) -> None:
        if not step.versions and step.turn.locked():
            async with step.turn:
                pass
        elif step.state is State.UNLOADED or (step.state is State.FAILED and self.registry.started):
            await asyncio.gather(self.load(step), return_exceptions=True)
        if not step.versions:
            raise SetupError(f"its step {step.name!r} did not load: {step.reason or 'it was unloaded'}")

    def _way_to(self, goal: str, entry: Entry, way: list[str]) -> list[str] | None:
        """The steps, and steps of steps, that lead from the entry to the goal."""
        for name in sorted(entry.steps.difference(way)):
            step = self.registry.entries.get(name)
            if found := [*way, name] if name == goal else step and self._way_to(goal, step, [*way, name]):
                return found
        return None

    def _beside(self, pipeline: Entry, name: str) -> Entry:
        """A step that is not served by itself is a folder inside the pipeline's, or next to it."""
        for folder in (pipeline.path, pipeline.path.absolute().parent):
            if Path(name).name == name and not name.startswith(".") and (folder / name).is_dir():
                overrides = {key: value for key, value in pipeline.overrides.items() if key != "name"}
                return self.registry.entries.setdefault(name, Entry(name, folder / name, overrides))
        raise SetupError(f"its step {name!r} is not a served model, nor a folder in or beside its own")

    def _refuse_if_stopping(self) -> None:
        if self.registry.stopping.is_set():
            raise SetupError("the server is stopping")

    async def _retire(self, models: list[Model]) -> None:
        """Empties the list, which must be the last that holds them."""
        if not models:
            return
        self._retiring.update(models)
        await _drain(models)
        if not self._closed:
            self._retiring.difference_update(models)
            await self._close(models)
            models.clear()
            # A model is in cycles, and under steady traffic no full collection ever comes by itself.
            gc.collect()
            await on_own_thread(give_back_memory)

    async def _close(self, models: Sequence[Model]) -> None:
        async def close(model: Model) -> None:
            try:
                await model.close()
            except Exception:
                log.exception("model %r did not close cleanly", model.name)

        await asyncio.gather(*(close(part) for model in models for part in model.parts()))
        await _close_bundles([model.source for model in models])


async def _drain(models: Sequence[Model]) -> None:
    for model in models:
        for part in model.parts():
            await part.drain()


async def _close_bundles(sources: Sequence[ModelSource]) -> None:
    for source in sources:
        if source.bundle:
            await on_own_thread(source.bundle.close)


def _load_with_task(source: ModelSource, cores: int) -> tuple[LoadedModel, LoadedTask | str | None]:
    loaded = load_model(source, cores)
    try:
        return loaded, load_task(loaded)
    except BaseException:
        loaded.worker.close()
        raise


def _close_workers(loaded: LoadedModel, task: LoadedTask | str | None) -> None:
    parts = (task.reader, task.writer) if isinstance(task, LoadedTask) else ()
    with ExitStack() as closing:
        for part in filter(None, (loaded, *parts)):
            closing.callback(part.worker.close)


def _as_failure(entry: Entry, error: Exception) -> SetupError:
    message = str(error)
    if not isinstance(error, SetupError):
        log.debug("loading %s failed", entry.path, exc_info=error)
        message = f"{entry.path} can't be served: {type(error).__name__}: {error}"
    return SetupError(with_scratch_advice(message))


def _sources(entry: Entry, config: str) -> list[ModelSource]:
    sources = find_versions(entry.path, {**entry.overrides, "name": entry.name}, config)
    if entry.is_endpoint:
        return [replace(source, declared=replace(source.declared, lenient=True)) for source in sources]
    return sources


def _where(placement: Placement) -> str:
    reasons = [f"not {device}: {reason}" for device, reason in placement.passed_over.items()]
    if placement.fallback and placement.fallback.active:
        reasons.append(f"as a fallback from {placement.fallback.device}")
    elif placement.requested == "auto" and placement.device == "cpu" and not reasons:
        reasons.append("no accelerator was found for it")
    return f"{placement.summary} ({'; '.join(reasons)})" if reasons else placement.summary
