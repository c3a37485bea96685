"""Runs a request's items in pieces, a few pieces at a time.

Whether pieces share a batch is for the model's own batcher to say. Each piece goes through the writer as it
returns, and other callers wait only behind the pieces that are under way.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from batchline.inference import for_caller
from batchline.models.composite import Composite
from batchline.models.model import Model
from batchline.pipelines.run import joined_devices
from batchline.telemetry.observer import ModelObserver
from batchline_batching.cpus import usable_cpus
from batchline_batching.job import Callback, Job, end
from batchline_protos.datatypes import Tensors
from batchline_protos.errors import AbandonedError, BatchlineError
from batchline_protos.facts import Verdict
from batchline_protos.messages import Outcome, Parameters, Reply, Request
from batchline_protos.placement import Placement
from batchline_protos.signature import Signature, TensorSpec

_PIECES_PER_CPU = 3


class Cutting:
    """How a request is cut up for a model. Unless this is overridden, each row is a piece."""

    def takes(self, model: Model) -> Sequence[TensorSpec]:
        return model.facts.signature.required_inputs

    def cut(self, whole: Tensors, model: Model) -> list[list[int]]:
        """Each piece's places in the request."""
        return [[place] for place in range(len(next(iter(whole.values()))))]

    def piece(self, whole: Tensors, places: list[int], model: Model) -> Tensors:
        return {name: tensor[places] for name, tensor in whole.items()}

    def usage(self, whole: Tensors) -> Parameters:
        """The reply's parameters."""
        return {}


class InPieces(Composite):
    """Only ever a step of a pipeline, which bounds its requests and keeps their time."""

    def __init__(self, cutting: Cutting, inner: Model) -> None:
        signature = Signature(_any_rows(cutting.takes(inner)), _any_rows(inner.facts.signature.outputs))
        facts = replace(inner.facts, signature=signature, verdict=Verdict(True, "its pieces run apart"))
        super().__init__(inner.source, facts, ModelObserver("", ""))
        self.max_rows = inner.scheduler.max_rows
        self._inner = inner
        self._cutting = cutting
        self._window = _PIECES_PER_CPU * usable_cpus()

    @property
    def is_ready(self) -> bool:
        return self._inner.is_ready

    @property
    def placement(self) -> Placement:
        return self._inner.placement

    def submit(
        self, request: Request, callback: Callback, received: float, trace: Any = None, promised: bool = False
    ) -> Job:
        job = self._admission.job(request, callback, received, trace)
        run = _Pieces(job, self._cutting, self._inner, self._finish)
        try:
            run.advance(self._window)
        except BatchlineError:
            run.stop()
            raise
        self._runs[job] = run
        return job

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._runs.pop(job).stop()
        end(job, outcome)


class _Pieces:
    """One request's pieces, on their way through the model."""

    def __init__(
        self, job: Job, cutting: Cutting, model: Model, finish: Callable[[Job, Outcome], None]
    ) -> None:
        self._job = job
        self._cutting = cutting
        self._waiting = deque(cutting.cut(job.request.inputs, model))
        self._count = sum(map(len, self._waiting))
        self._model = model
        self._finish = finish
        self._running: dict[int, Job] = {}
        """By the place of each one's first item."""
        self._outputs: Tensors = {}
        self._devices: dict[str, None] = {}

    def advance(self, count: int) -> None:
        """Submits that many more. Raises the refusal of one."""
        whole, model = self._job.request, self._model
        for _ in range(min(count, len(self._waiting))):
            places = self._waiting.popleft()
            inputs = self._cutting.piece(whole.inputs, places, model)
            self._running[places[0]] = model.scheduler.submit(
                Request(inputs, whole.outputs, whole.id, whole.parameters),
                partial(self._answered, places),
                perf_counter(),
                self._job.trace,
                True,
            )

    def stop(self) -> None:
        running, self._running = self._running, {}
        for job in running.values():
            self._model.scheduler.fail(job, AbandonedError("the rest of its request has ended"))

    def _answered(self, places: list[int], outcome: Outcome) -> None:
        if self._running.pop(places[0], None) is None:
            return
        if not isinstance(outcome, Reply):
            self._finish(self._job, outcome)
            return
        try:
            self._keep(places, outcome)
            self.advance(1)
        except Exception as error:
            self._finish(self._job, for_caller(error))
            return
        if not self._running:
            usage = self._cutting.usage(self._job.request.inputs)
            self._finish(self._job, Reply(self._outputs, joined_devices(self._devices), usage))

    def _keep(self, places: list[int], reply: Reply) -> None:
        self._devices[reply.device] = None
        if len(places) == self._count:
            self._outputs = reply.outputs
            return
        for name, part in reply.outputs.items():
            if name not in self._outputs:
                self._outputs[name] = np.empty((self._count, *part.shape[1:]), part.dtype)
            self._outputs[name][places] = part


def _any_rows(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(replace(spec, shape=[-1, *spec.wire_shape[1:]]) for spec in specs)
