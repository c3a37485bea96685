"""A model whose work is done by other models. Each step is batched with that model's other callers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from batchline.models.composite import Composite
from batchline.models.model import Model
from batchline.models.source import ModelSource
from batchline.options import Step
from batchline.pipelines.run import Cast, Run, Submit
from batchline.pipelines.wiring import Node, Route, Wiring
from batchline.telemetry.observer import ModelObserver
from batchline_batching.job import Callback, Job, end, expiry
from batchline_protos.declaration import declared_signature
from batchline_protos.errors import (
    BatchlineError,
    InvalidInputError,
    NotFoundError,
    SetupError,
    UnavailableError,
)
from batchline_protos.facts import ModelFacts, Verdict
from batchline_protos.messages import Outcome, Request
from batchline_protos.placement import Placement


class Pipeline(Composite):
    """It bounds its own requests, and a step never refuses one that it has admitted."""

    def __init__(
        self,
        source: ModelSource,
        find: Callable[[str, str], Model],
        observer: ModelObserver,
        *,
        names_steps: bool = True,
        row_bytes: int = 0,
    ) -> None:
        """`find` takes a name and a version, and the steps' models must be serving. Raises SetupError.
        Errors name their step unless the user wrote none. `row_bytes` is what a row grows to between steps,
        and counts against the queue's bound."""
        self._find = find
        self._row_bytes = row_bytes
        self._names_steps = names_steps
        steps, config = source.options.steps, source.declared.config
        try:
            models = list(map(self._model_of, steps))
        except BatchlineError as error:
            raise SetupError(f"a step is missing: {error}") from None
        declared = declared_signature(config) if config.get("input") else None
        self._wire = partial(Wiring, steps, declared=declared, outputs=source.options.outputs)
        self._signatures = [model.facts.signature for model in models]
        self._wiring = self._wire(self._signatures)
        self.max_rows = config.get("max_batch_size", min(model.scheduler.max_rows for model in models))
        verdict = Verdict(bool(self.max_rows), "each step goes by its own model's verdict")
        details = {"steps": ", ".join(step.model for step in steps)}
        super().__init__(
            source, ModelFacts(self._wiring.signature, verdict, "ensemble", details=details), observer
        )
        self._nbytes = 0
        self._closed = False

    @property
    def is_ready(self) -> bool:
        models = self._serving_steps()
        if len(models) < len(self.options.steps) or not all(model.is_ready for model in models):
            return False
        # A step may have been updated to one that no longer fits.
        if (signatures := [model.facts.signature for model in models]) != self._signatures:
            try:
                self._wire(signatures)
            except SetupError:
                return False
        return True

    @property
    def placement(self) -> Placement:
        """That of its least offloaded step, with every step's device."""
        steps = [model.placement for model in self._serving_steps()] or [Placement()]
        return Placement(
            ",".join(dict.fromkeys(step.device for step in steps)),
            self.options.requested_device,
            any(step.emulated for step in steps),
            min(step.offload for step in steps),
            error=None,
        )

    def submit(
        self,
        request: Request,
        callback: Callback,
        received: float,
        trace: Any = None,
        promised: bool = False,
        cast: Cast | None = None,
    ) -> Job:
        if request.parameters.get("profile") is True:
            raise InvalidInputError("a pipeline has no profile of its own; ask one of its steps")
        job = self._admission.job(request, callback, received, trace)
        job.nbytes += job.rows * self._row_bytes
        route = self._wiring.route(request.outputs)
        cast = cast or self._cast(route)
        if self._closed:
            raise UnavailableError(f"model {self.name!r} is stopping")
        if not promised:
            self._require_room(job)
        run = Run(job, cast, route.outputs, self._finish, self._names_steps)
        try:
            run.advance(route.first)
        except BatchlineError:
            run.stop()
            raise
        self._runs[job] = run
        self._nbytes += job.nbytes
        if job.timeout_us:
            seconds_left = received + job.timeout_us / 1e6 - perf_counter()
            job.timer = asyncio.get_running_loop().call_later(seconds_left, self.fail, job, expiry(job))
        return job

    async def close(self) -> None:
        self._closed = True
        await super().close()

    def _cast(self, route: Route) -> Cast:
        models: dict[Node, Model] = {}
        nested: dict[Node, Submit] = {}
        everyone: list[Model] = []
        for leg in route.legs:
            models[leg.node] = model = self._admitting(leg.node)
            everyone.append(model)
            # One that has been updated to lack an output refuses the request when that reaches it.
            if type(model) is Pipeline and model.facts.signature.outputs_by_name.keys() >= set(leg.wanted):
                inner = model._cast(model._wiring.route(leg.wanted))
                nested[leg.node] = partial(model.submit, cast=inner)
                everyone += inner.everyone
        return Cast(models, nested, everyone)

    def _require_room(self, job: Job) -> None:
        options = self.options
        if self._runs and (
            len(self._runs) >= options.max_queue or self._nbytes + job.nbytes > options.max_queue_bytes
        ):
            raise UnavailableError(
                f"Exceeds maximum queue size of model {self.name!r}: {len(self._runs)} are on their way "
                "(--max-queue, --max-queue-bytes)"
            )

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._runs.pop(job).stop()
        self._nbytes -= job.nbytes
        if error := end(job, outcome):
            self.observer.failed(error, job.received)
        else:
            now = perf_counter()
            self.observer.batch_ran((), job.rows, job.received, now, failed=False)
            self.observer.answered([job], job.received, now)

    def _model_of(self, step: Step) -> Model:
        return self._find(step.model, "" if step.version is None else str(step.version))

    def _serving_steps(self) -> list[Model]:
        models = []
        for step in self.options.steps:
            with suppress(BatchlineError):
                models.append(self._model_of(step))
        return models

    def _admitting(self, node: Node) -> Model:
        try:
            return self._find(node.model, node.version)
        except (NotFoundError, UnavailableError) as error:
            raise UnavailableError(f"{node.label} is not being served: {error}") from None
