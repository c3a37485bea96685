"""Joins requests into one batch, calls the worker, and gives each request its own part of the result."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from batchline_protos.datatypes import DATATYPES, Tensors
from batchline_protos.errors import ModelError
from batchline_protos.facts import ModelFacts, Padding
from batchline_protos.messages import NOTHING, Batch, Outcome, Reply, Request, Result
from batchline_protos.padding import all_finite, filled, lengthened, shortened

Run: TypeAlias = Callable[[Batch], Result]


class MismatchError(Exception):
    """An output's shape shows that it can't be shared out among the requests."""


class Assembler:
    """Holds no state, so lanes share one. Whatever the worker raises passes through."""

    def __init__(self, run: Run, facts: ModelFacts) -> None:
        self._run = run
        self._verdict = facts.verdict
        self._fixed_rows = facts.verdict.fixed_rows or 0
        self._specs = facts.signature.outputs_by_name
        self._all_outputs = tuple(self._specs)

    def run_alone(self, request: Request, threads: int) -> Outcome:
        """Runs the request exactly as it came."""
        wanted = request.outputs or self._all_outputs
        result = self._call(Batch(request.inputs, wanted, [request], [_leading_rows(request)], threads))
        if result.errors:
            return result.errors[0]
        return Reply(result.outputs, result.device, result.parameters.get(0, NOTHING))

    def run_rows(self, requests: Sequence[Request], rows: Sequence[int], threads: int) -> Sequence[Outcome]:
        """Runs requests of one group together. Raises MismatchError if the rows don't add up."""
        padding = self._verdict.padding
        lengths = _differing_lengths(requests, padding) if padding else None
        if padding and lengths:
            inputs = lengthened([request.inputs for request in requests], padding, max(lengths))
        else:
            inputs = _join(requests)
        total = sum(rows)
        if total < self._fixed_rows:
            total = self._fixed_rows
            inputs = filled(inputs, total)

        choices = {request.outputs for request in requests}
        result = self._call(Batch(inputs, self._wanted(choices), requests, rows, threads))

        for name, tensor in result.outputs.items():
            if not tensor.ndim or len(tensor) != total:
                raise MismatchError(f"output {name!r} had shape {list(tensor.shape)} for {total} input rows")
        replies = _share_out(result, requests, rows, all_want_the_same=len(choices) == 1)
        if not (lengths or result.parameters or result.errors):
            return replies
        if padding and lengths:
            _trim(replies, lengths, padding)
        for index, parameters in result.parameters.items():
            replies[index].parameters = parameters
        outcomes: list[Outcome] = list(replies)
        for index, error in result.errors.items():
            outcomes[index] = error
        # Only a lone run shows whether a NaN is the request's own or the padding's.
        if lengths and not all_finite(result.outputs):
            for index, reply in enumerate(replies):
                if not all_finite(reply.outputs):
                    (outcomes[index],) = self.run_rows([requests[index]], [rows[index]], threads)
        return outcomes

    def _call(self, batch: Batch) -> Result:
        """The result holds just the outputs wanted, each of its declared type."""
        result = self._run(batch)
        outputs = {}
        for name in batch.outputs:
            spec, tensor = self._specs[name], result.outputs.get(name)
            if tensor is None:
                if not spec.optional and len(result.errors) < len(batch.requests):
                    raise ModelError(f"the model did not return its output {name!r}")
            elif spec.allows(tensor.dtype):
                outputs[name] = tensor
            else:
                came = DATATYPES.get(tensor.dtype, tensor.dtype)
                raise ModelError(
                    f"the model returned output {name!r} as {came}, but declares {spec.datatype}"
                )
        return Result(outputs, result.device, result.errors, result.parameters)

    def _wanted(self, choices: set[tuple[str, ...]]) -> Sequence[str]:
        if len(choices) == 1:
            (choice,) = choices
            return choice or self._all_outputs
        names = {name for choice in choices for name in choice or self._all_outputs}
        return tuple(name for name in self._all_outputs if name in names)


class WholeAssembler(Assembler):
    """For a worker that takes whole requests. Nothing is shared out, so its outputs may have any form."""

    def run_alone(self, request: Request, threads: int) -> Outcome:
        return self.run_rows([request], [_leading_rows(request)], threads)[0]

    def run_rows(self, requests: Sequence[Request], rows: Sequence[int], threads: int) -> Sequence[Outcome]:
        wanted = self._wanted({request.outputs for request in requests})
        result = self._run(Batch({}, wanted, requests, rows, threads))
        return [
            result.errors.get(index)
            or Reply(result.replies[index], result.device, result.parameters.get(index, NOTHING))
            for index in range(len(requests))
        ]


def assembler_for(run: Run, facts: ModelFacts) -> Assembler:
    return (WholeAssembler if facts.whole_requests else Assembler)(run, facts)


def _leading_rows(request: Request) -> int:
    return next((len(tensor) for tensor in request.inputs.values() if tensor.ndim), 1)


def _differing_lengths(requests: Sequence[Request], padding: Padding) -> list[int] | None:
    lengths = [request.inputs[padding.mask].shape[1] for request in requests]
    return lengths if len(set(lengths)) > 1 else None


def _join(requests: Sequence[Request]) -> Tensors:
    if len(requests) == 1:
        return requests[0].inputs
    return {
        name: np.concatenate([request.inputs[name] for request in requests]) for name in requests[0].inputs
    }


def _share_out(
    result: Result, requests: Sequence[Request], rows: Sequence[int], *, all_want_the_same: bool
) -> list[Reply]:
    outputs, device = result.outputs, result.device
    if all_want_the_same and len(outputs) == 1 and len(requests) == sum(rows):
        # Each has one row, and iterating is quicker than slicing.
        ((name, tensor),) = outputs.items()
        return [Reply({name: row}, device) for row in tensor[: len(requests), None]]
    replies = []
    start = 0
    for request, count in zip(requests, rows, strict=True):
        stop = start + count
        own = {}
        for name in request.outputs or outputs:
            if name in outputs:
                own[name] = outputs[name][start:stop]
        replies.append(Reply(own, device))
        start = stop
    return replies


def _trim(replies: list[Reply], lengths: list[int], padding: Padding) -> None:
    longest = max(lengths)
    for reply, length in zip(replies, lengths, strict=True):
        for name, axis in padding.output_axes.items():
            tensor = reply.outputs.get(name)
            if tensor is not None and tensor.shape[axis : axis + 1] != (longest,):
                raise MismatchError(f"output {name!r} had shape {list(tensor.shape)} for length {longest}")
        reply.outputs = shortened(reply.outputs, padding, length)
