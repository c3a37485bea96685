"""A request as the scheduler sees it, and the pieces of one that is too large for a batch."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from batchline_protos.errors import BatchlineError
from batchline_protos.messages import Outcome, Reply, Request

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
    """Whether the request may be joined with others, or split."""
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
    """Only jobs with equal groups share a batch."""
    paddable: bool = False
    timeout_us: int = 0
    timer: asyncio.TimerHandle | None = None
    retried: bool = False
    split: Split | None = None
    piece_of: Split | None = None


class Split:
    """An oversize job on its way through several batches. The rest of it keeps its place in the queue."""

    def __init__(self, whole: Job) -> None:
        self.whole = whole
        self.pieces: dict[Job, Reply | None] = {}
        self.started = float("inf")
        self._unanswered_rows = whole.rows

    def cut(self, rows: int) -> Job:
        whole = self.whole
        start = whole.layout.rows - whole.rows
        whole.rows -= rows
        inputs = {name: tensor[start : start + rows] for name, tensor in whole.request.inputs.items()}
        request = replace(whole.request, inputs=inputs)
        piece = replace(whole, request=request, rows=rows, nbytes=0, timer=None, split=None, piece_of=self)
        self.pieces[piece] = None
        return piece

    def collect(self, piece: Job, reply: Reply, started: float) -> Reply | None:
        """Returns the whole reply once its last piece is in. Raises ValueError if the pieces don't fit."""
        self.pieces[piece] = reply
        self.started = min(self.started, started)
        self._unanswered_rows -= piece.rows
        if self._unanswered_rows:
            return None
        replies = [reply for reply in self.pieces.values() if reply is not None]
        return Reply(
            {name: np.concatenate([part.outputs[name] for part in replies]) for name in reply.outputs},
            ",".join(dict.fromkeys(part.device for part in replies)),
            {name: value for part in replies for name, value in part.parameters.items()},
        )
