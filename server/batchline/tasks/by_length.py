"""Runs a request's tokenized texts in pieces of equal length, a few pieces at a time.

So nothing is padded here: whether pieces share a batch is for the model's own batcher to say. Each piece is
pooled as it returns, and other callers wait only behind the pieces that are under way.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from batchline.inference import for_caller
from batchline.models.model import Model
from batchline.telemetry.observer import ModelObserver
from batchline_batching.admission import Admission
from batchline_batching.cpus import usable_cpus
from batchline_batching.job import Callback, Job, end
from batchline_protos.datatypes import Tensors
from batchline_protos.errors import AbandonedError, BatchlineError, UnavailableError
from batchline_protos.facts import Verdict
from batchline_protos.messages import Outcome, Reply, Request
from batchline_protos.placement import Placement
from batchline_protos.signature import Signature
from batchline_workers.tasks.tokens import TOKENS, token_count, unpack

TOKEN_COUNT = "prompt_tokens"
"""The reply parameter that counts the request's tokens."""

_PIECE_TOKENS_ON_CPU = 256
_PIECE_TOKENS_ON_ACCELERATOR = 4096
_PIECES_PER_CPU = 3


@dataclass(frozen=True)
class Cutting:
    together: bool
    """Whether the model's rows are independent, so that a piece may hold several texts."""
    fixed_length: int | None


class ByLength(Model):
    """Only ever a step of a pipeline, which bounds its requests and keeps their time."""

    def __init__(self, cutting: Cutting, inner: Model) -> None:
        outputs = tuple(
            replace(spec, shape=[-1, *spec.wire_shape[1:]]) for spec in inner.facts.signature.outputs
        )
        facts = replace(
            inner.facts, signature=Signature((TOKENS,), outputs), verdict=Verdict(True, "texts run apart")
        )
        super().__init__(inner.source, facts, ModelObserver("", ""))
        self.scheduler = self
        self.max_rows = inner.scheduler.max_rows
        self._inner = inner
        self._cutting = cutting
        on_cpu = inner.placement.device == "cpu"
        self._piece_tokens = _PIECE_TOKENS_ON_CPU if on_cpu else _PIECE_TOKENS_ON_ACCELERATOR
        self._window = _PIECES_PER_CPU * usable_cpus()
        self._admission = Admission(facts, inner.options)
        self._runs: dict[Job, _Pieces] = {}

    @property
    def queue_depth(self) -> int:
        return len(self._runs)

    @property
    def is_idle(self) -> bool:
        return not self._runs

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
        rows = request.inputs[TOKENS.name].tolist()
        run = _Pieces(job, rows, self._cut(rows), self._inner, self._cutting.fixed_length, self._finish)
        try:
            run.advance(self._window)
        except BatchlineError:
            run.stop()
            raise
        self._runs[job] = run
        return job

    def fail(self, job: Job, error: BatchlineError) -> None:
        if job in self._runs:
            self._finish(job, error)

    async def close(self) -> None:
        for job in list(self._runs):
            self.fail(job, UnavailableError(f"model {self.name!r} is stopping"))

    def _cut(self, rows: list[bytes]) -> deque[list[int]]:
        """Each piece's places in the request. Neighbours are near in length, and so cheap to pad together."""
        by_length = defaultdict(list)
        for place, row in enumerate(rows):
            by_length[token_count(row)].append(place)
        pieces: deque[list[int]] = deque()
        for length, places in sorted(by_length.items(), reverse=True):
            fitting = self._piece_tokens // (self._cutting.fixed_length or length)
            size = max(1, fitting) if self._cutting.together else 1
            pieces += (places[start : start + size] for start in range(0, len(places), size))
        return pieces

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._runs.pop(job).stop()
        end(job, outcome)


class _Pieces:
    """One request's pieces, on their way through the model."""

    def __init__(
        self,
        job: Job,
        rows: list[bytes],
        waiting: deque[list[int]],
        model: Model,
        fixed_length: int | None,
        finish: Callable[[Job, Outcome], None],
    ) -> None:
        self._job = job
        self._rows = rows
        self._waiting = waiting
        self._model = model
        self._fixed_length = fixed_length
        self._finish = finish
        self._running: dict[int, Job] = {}
        """By the place of each one's first text."""
        self._outputs: Tensors = {}
        self._devices: dict[str, None] = {}

    def advance(self, count: int) -> None:
        """Submits that many more. Raises the refusal of one."""
        whole, model = self._job.request, self._model
        for _ in range(min(count, len(self._waiting))):
            places = self._waiting.popleft()
            rows = [self._rows[place] for place in places]
            inputs = unpack(rows, model.facts.signature.required_inputs, self._fixed_length)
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
            usage = {TOKEN_COUNT: sum(map(token_count, self._rows))}
            self._finish(self._job, Reply(self._outputs, ",".join(self._devices), usage))

    def _keep(self, places: list[int], reply: Reply) -> None:
        self._devices |= dict.fromkeys(reply.device.split(","))
        if len(places) == len(self._rows):
            self._outputs = reply.outputs
            return
        for name, part in reply.outputs.items():
            if name not in self._outputs:
                self._outputs[name] = np.empty((len(self._rows), *part.shape[1:]), part.dtype)
            self._outputs[name][places] = part
