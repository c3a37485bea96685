"""A request as the scheduler sees it, and the pieces of one that is too large for a batch."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from batchline_batching.assembly import MismatchError
from batchline_protos.datatypes import Shape, Tensors
from batchline_protos.errors import BatchlineError, ExpiredError, ModelError
from batchline_protos.messages import Outcome, Parameter, Reply, Request

Callback: TypeAlias = Callable[[Outcome], BatchlineError | None]
"""Returns an error if the caller got that instead of the reply, as when a reply can't be encoded."""


class Layout(Struct, frozen=True, gc=False):
    """All that follows from the names, datatypes and shapes of a request's inputs."""

    rows: int
    row_size: int
    """Elements in one row, over all inputs."""
    shapes: str
    """Equal for two layouts exactly when one row of each looks the same."""
    rowwise: bool
    """Whether the request may share a batch, and unless its worker takes it whole, be split."""
    padded_shapes: str | None
    """Like `shapes`, ignoring the length axis. None if the model has none to pad."""
    nbytes: int
    has_strings: bool


class Job(Struct, eq=False, gc=False):
    """Belongs to the event loop. Ending a job breaks each reference cycle that it is part of."""

    request: Request
    callback: Callback | None
    """None once the job has ended."""
    received: float
    trace: Any
    """The observer's own; the batcher only carries it."""
    layout: Layout
    rows: int
    """The rows that are yet to be put in a batch."""
    nbytes: int
    priority: int
    group: Hashable
    """Only jobs with equal groups share a batch. Equal groups have equal priorities."""
    paddable: bool = False
    timeout_us: int = 0
    """Zero is no limit."""
    timer: asyncio.TimerHandle | None = None
    retried: bool = False
    promised: bool = False
    """A pipeline has admitted it, so it is not turned away for want of room."""
    profiled: bool = False
    split: Split | None = None
    piece_of: Split | None = None


def end(job: Job, outcome: Outcome) -> BatchlineError | None:
    """Makes the job's one callback. Returns the error that its caller got, if any."""
    callback, job.callback = job.callback, None
    if job.timer:
        job.timer.cancel()
        job.timer = None
    assert callback is not None
    try:
        outcome = callback(outcome) or outcome
    except Exception:  # One caller's fault must not strand the rest of the batch.
        logging.getLogger("batchline.batching").exception("a reply could not be delivered")
        return ModelError("the reply could not be delivered")
    return None if isinstance(outcome, Reply) else outcome


def expiry(job: Job) -> ExpiredError:
    return ExpiredError(
        f"Request timeout expired: no answer within its 'timeout' of {job.timeout_us} microseconds"
    )


class Split:
    """An oversize job on its way through several batches. The rest of it keeps its place in the queue."""

    def __init__(self, whole: Job) -> None:
        self.whole = whole
        self.pieces: dict[Job, int] = {}
        """Those that have no answer yet, and the row at which each starts."""
        self.started = float("inf")
        self._outputs: Tensors | None = None
        self._devices: dict[str, None] = {}
        self._parameters: dict[str, Parameter] = {}

    def cut(self, rows: int) -> Job:
        whole = self.whole
        start = whole.layout.rows - whole.rows
        whole.rows -= rows
        inputs = {name: tensor[start : start + rows] for name, tensor in whole.request.inputs.items()}
        request = replace(whole.request, inputs=inputs, shapes_key=None)
        piece = replace(whole, request=request, rows=rows, nbytes=0, timer=None, split=None, piece_of=self)
        self.pieces[piece] = start
        return piece

    def collect(self, piece: Job, reply: Reply, started: float) -> Reply | None:
        """Returns the whole reply once its last piece is in. Raises MismatchError if a piece doesn't fit."""
        if self._outputs is None:
            rows = self.whole.layout.rows
            self._outputs = {
                name: np.empty((rows, *part.shape[1:]), part.dtype) for name, part in reply.outputs.items()
            }
        if _row_shapes(reply.outputs) != _row_shapes(self._outputs):
            raise MismatchError("the pieces of one request gave outputs that differ in shape")
        start = self.pieces.pop(piece)
        for name, part in reply.outputs.items():
            self._outputs[name][start : start + piece.rows] = part
        self.started = min(self.started, started)
        self._devices[reply.device] = None
        self._parameters |= reply.parameters
        if self.pieces or self.whole.rows:
            return None
        return Reply(self._outputs, ",".join(self._devices), self._parameters)


def _row_shapes(outputs: Tensors) -> dict[str, Shape]:
    return {name: tensor.shape[1:] for name, tensor in outputs.items()}
