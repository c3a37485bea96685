"""A model in the caller's own process, with the server's checks and batching but no server."""

import asyncio
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Self

import msgspec

from batchline.hub.address import local_path
from batchline.models.catalog import Catalog
from batchline.models.loader import Loader
from batchline.models.registry import Registry
from batchline.options import ModelOptions, checked
from batchline.tasks.front import task_of
from batchline.tasks.task import Task
from batchline_batching.cpus import usable_cpus
from batchline_protos.codecs.requests import about
from batchline_protos.codecs.values import tensor_from_values
from batchline_protos.datatypes import Array, as_tensor
from batchline_protos.errors import (
    AbandonedError,
    BatchlineError,
    InvalidInputError,
    SetupError,
    UnavailableError,
)
from batchline_protos.messages import Outcome, Parameter, Reply, Request
from batchline_protos.placement import Placement


def load(path: str | os.PathLike[str], **options: object) -> "LocalModel":
    """Loads a file, folder or hf:// address, with the options of `model.toml`. Raises SetupError."""
    return LocalModel(local_path(Path(path)), options)


class LocalModel:
    """Thread-safe: calls that overlap are batched. Close it, or use it in a `with` block."""

    def __init__(self, path: Path, options: Mapping[str, object]) -> None:
        # A profile comes on the reply itself, so none needs keeping.
        self._loader = Loader(Registry(), usable_cpus(), keep_profile=lambda *_: {}, quiet=True)
        checked(ModelOptions, options, "options")
        catalog = Catalog(self._loader, [path], options)
        names = list(catalog.registry.entries)
        if len(names) > 1:
            raise SetupError(f"{path} holds several models ({', '.join(names)}); name one")
        self._closed = False
        self._closing = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name=f"loop-{path.name}", daemon=True)
        self._thread.start()
        try:
            asyncio.run_coroutine_threadsafe(catalog.load_at_start(), self._loop).result()
        except Exception:
            self.close()
            raise
        self._model = model = catalog.registry.find(names[0])
        self.name, self.version = model.name, model.version
        self.signature = model.facts.signature
        self.verdict = model.facts.verdict
        self.sample = model.facts.sample

    @property
    def placement(self) -> Placement:
        return self._model.placement

    @property
    def task(self) -> Task | None:
        """How it takes images or text, if it is of such a kind. Raises InvalidInputError, with what to set,
        if it lacks a setting for that."""
        return task_of(self._model) if self._model.front else None

    def infer(
        self, inputs: Mapping[str, object], outputs: Sequence[str] = (), **parameters: Parameter
    ) -> Reply:
        """Arrays must have the model's datatypes; lists and plain values are converted to them."""
        return self.submit(inputs, outputs, **parameters).result()

    def submit(
        self, inputs: Mapping[str, object], outputs: Sequence[str] = (), **parameters: Parameter
    ) -> Future[Reply]:
        """Like `infer`, without waiting. The arrays must stay unchanged until the future is done."""
        tensors = {name: self._tensor(name, value) for name, value in inputs.items()}
        try:
            request = Request(
                tensors, tuple(map(str, outputs)), "", msgspec.convert(parameters, dict[str, Parameter])
            )
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"parameters: {error}") from None
        future: Future[Reply] = Future()
        with self._closing:
            if self._closed:
                raise UnavailableError(f"model {self.name!r} is closed")
            self._loop.call_soon_threadsafe(self._start, request, future, time.perf_counter())
        return future

    def close(self) -> None:
        """Requests that have not been answered fail."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
        try:
            asyncio.run_coroutine_threadsafe(self._loader.close(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tensor(self, name: str, value: object) -> Array:
        spec = self.signature.inputs_by_name.get(name)
        try:
            if spec and not hasattr(value, "__array__"):
                return tensor_from_values(value, spec.dtype)
            return as_tensor(value)
        except (ValueError, InvalidInputError) as error:
            raise about("input", name, error) from None

    def _start(self, request: Request, future: Future[Reply], received: float) -> None:
        def finish(outcome: Outcome) -> None:
            if not future.set_running_or_notify_cancel():
                return
            if isinstance(outcome, Reply):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)

        def abandon(_: Future[Reply]) -> None:
            if future.cancelled() and not self._closed:
                self._loop.call_soon_threadsafe(
                    scheduler.fail, job, AbandonedError("the future was cancelled")
                )

        model = self._model
        try:
            if model.front:
                model, request = model.front.route(request)
            scheduler = model.scheduler
            job = scheduler.submit(request, finish, received)
        except BatchlineError as error:
            finish(error)
        else:
            future.add_done_callback(abandon)
