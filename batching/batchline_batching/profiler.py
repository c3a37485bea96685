"""Runs a request that asked for a profile."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from batchline_batching.assembly import Assembler, MismatchError, Run, assembler_for
from batchline_protos.datatypes import Tensors
from batchline_protos.errors import BatchlineError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Outcome, Parameters, Reply, Request, Result
from batchline_protos.profile import Footprint, Layer, Profile

KeepProfile: TypeAlias = Callable[[Profile], Parameters]
"""Called on a lane. Returns the reply parameters by which the caller can find the profile."""


class Profiler:
    """Lanes share one, and take turns, because a worker opens a second copy of its model for each profile."""

    def __init__(self, run: Run, facts: ModelFacts, keep: KeepProfile) -> None:
        self._run = run
        self._facts = facts
        self._keep = keep
        self._turn = threading.Lock()

    def run(self, request: Request, threads: int) -> Outcome:
        """Runs it whole, unless the worker takes only a fixed number of rows."""
        verdict = self._facts.verdict
        with self._turn:
            if verdict.independent and verdict.fixed_rows and self._facts.signature.has_rows(request.inputs):
                with suppress(MismatchError):
                    return self._profiled(request, threads, verdict.fixed_rows)
            return self._profiled(request, threads, None)

    def _profiled(self, request: Request, threads: int, rows: int | None) -> Outcome:
        calls = _FirstCall(self._run)
        assembler = assembler_for(calls, self._facts)
        reply = (
            _in_batches(assembler, request, threads, rows) if rows else assembler.run_alone(request, threads)
        )
        if not isinstance(reply, Reply):
            return reply
        if isinstance(profile := calls.profile, BatchlineError):
            return profile
        notes = profile.notes
        if rows and rows != _row_count(request):
            notes += (f"The model runs {rows} rows at a time. This is batch 1 of {calls.count}.",)
        inputs, outputs = _footprints(request.inputs), _footprints(reply.outputs)
        profile = replace(profile, notes=notes, threads=threads, inputs=inputs, outputs=outputs)
        return replace(reply, parameters={**reply.parameters, **self._keep(profile)}, profile=profile)


def _in_batches(assembler: Assembler, request: Request, threads: int, rows: int) -> Outcome:
    replies = []
    for start in range(0, _row_count(request), rows):
        inputs = {name: tensor[start : start + rows] for name, tensor in request.inputs.items()}
        piece = replace(request, inputs=inputs, shapes_key=None)
        (outcome,) = assembler.run_rows([piece], [_row_count(piece)], threads)
        if not isinstance(outcome, Reply):
            return outcome
        replies.append(outcome)
    outputs = {name: np.concatenate([reply[name] for reply in replies]) for name in replies[0].outputs}
    return replace(
        replies[0], outputs=outputs, device=",".join(dict.fromkeys(each.device for each in replies))
    )


def _row_count(request: Request) -> int:
    return len(next(iter(request.inputs.values())))


class _FirstCall:
    """Passes calls on to a worker, and asks it to profile the first."""

    profile: Profile | BatchlineError

    def __init__(self, run: Run) -> None:
        self._run = run
        self.count = 0

    def __call__(self, batch: Batch) -> Result:
        self.count += 1
        if self.count > 1:
            return self._run(batch)
        started = time.perf_counter()
        result = self._run(replace(batch, profile=True))
        profile = result.profile or _as_one_layer(batch, result, time.perf_counter() - started)
        self.profile = replace(profile, device=result.device) if isinstance(profile, Profile) else profile
        return result


def _as_one_layer(batch: Batch, result: Result, seconds: float) -> Profile:
    outputs = {name: result.outputs[name] for name in batch.outputs if name in result.outputs}
    sides = batch.inputs or batch.requests[0].inputs, result.replies.get(0, outputs)
    read, written = (sum(each.bytes for each in _footprints(side).values()) for side in sides)
    layer = Layer("whole call", "", result.device, round(seconds * 1e6, 1), read, written)
    return Profile((layer,), notes=("Its worker reports no layers, so this is the whole call.",))


def _footprints(tensors: Tensors) -> dict[str, Footprint]:
    return {name: Footprint.of(tensor) for name, tensor in tensors.items()}
