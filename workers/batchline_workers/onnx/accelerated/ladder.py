"""Fits batches of any shape to a device that needs fixed ones, by splitting, filling and padding them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import msgspec
import numpy as np

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import InvalidInputError, ModelError, SetupError, UnavailableError, UnfitError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.padding import all_finite, filled, hides_padding, lengthened, shortened
from batchline_protos.placement import Placement, described_shapes
from batchline_workers.fallback import NotCompiledError
from batchline_workers.onnx.accelerated.reference import Reference
from batchline_workers.onnx.accelerated.rungs import Rungs, Shapes
from batchline_workers.onnx.accelerated.spare_lanes import SpareLanes
from batchline_workers.worker import Worker, WorkerOptions

_ROWS = (1, 4, 16)
_STANDING_LENGTHS = (16, 128, 512)
"""With one row, these take every usual text. Other powers of two, and more rows, come with demand."""
_MAX_POSITIONS = 512
"""A batch this large fills a device, so further rows would gain nothing."""
_LEAST_FILL = 0.75
_DEMAND = 8
"""How many batches must have done without a better rung before it is compiled."""


class Ladder(Worker):
    """What can't be padded gets a rung of its exact shapes. Until a batch has a rung it waits, or is left
    to the CPU where that stands by."""

    def __init__(
        self, path: Path, options: WorkerOptions, reference: Reference, new_rung: Callable[[Shapes], Worker]
    ) -> None:
        super().__init__(path, options)
        self._reference = reference
        self._padding = reference.verdict.padding
        self._rungs = Rungs(path.name, new_rung)
        fixed = reference.verdict.fixed_rows
        self._rows = [fixed] if fixed else [rows for rows in _ROWS if rows <= (options.max_rows or rows)]
        self._standing: list[int] = []
        self._spare_lanes = SpareLanes()

    def load(self) -> ModelFacts:
        reference, sample = self._reference, self._reference.sample
        if reference.is_rowwise(sample) and reference.length(sample):
            longest = reference.longest(_STANDING_LENGTHS[-1])
            self._standing = sorted({min(length, longest) for length in _STANDING_LENGTHS})
        first, *others = self._shapes_ahead(self._rows[:1])
        self._facts = self._rungs.start(first)
        for shapes in others:
            self._rungs.add(shapes)
        # The sample tells whether the device has failed, so it must fit the first rung.
        sample = reference.sample_like(first)
        # A second lane fits its batch to a rung while the first is on the device.
        self._facts = replace(self._facts, sample=sample, concurrency=max(2, self._facts.concurrency or 2))
        return self._facts

    def compile(self) -> Iterator[tuple[int, int]]:
        ahead, standing = self._shapes_ahead(self._rows), self._shapes_ahead(self._rows[:1])
        for done, shapes in enumerate(ahead):
            yield done, len(ahead)
            try:
                with self._rungs.use(shapes):
                    pass
            except SetupError as reason:
                if shapes in standing:
                    raise SetupError(f"for inputs of {described_shapes(shapes)}, {reason}") from None
        yield len(ahead), len(ahead)

    def is_ready(self) -> bool:
        return self._rungs.first_is_running()

    def placement(self) -> Placement:
        """The nodes are those of the first rung, and the figures the worst of any."""
        rungs = self._rungs.report()
        return msgspec.structs.replace(
            self._facts.placement,
            shapes=rungs,
            offload=min(rung.offload for rung in rungs if rung.offload is not None),
            error=max(rung.error for rung in rungs if rung.error is not None),
        )

    def run(self, batch: Batch) -> Result:
        try:
            return self._result(batch.inputs, batch.outputs)
        except NotCompiledError:
            raise
        except UnavailableError as error:
            # If it were raised, the scheduler would have each request wait for the device again.
            return Result({}, errors=dict.fromkeys(range(len(batch.requests) or 1), error))

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        self._spare_lanes.watch(self._facts, on_change)

    def close(self) -> None:
        self._spare_lanes.close()
        self._rungs.close()

    def _shapes_ahead(self, row_counts: Sequence[int]) -> list[Shapes]:
        reference, sample = self._reference, self._reference.sample
        if not reference.is_rowwise(sample):
            return [reference.shapes(sample, None, None)]
        lengths: Sequence[int | None] = self._standing or (None,)
        return [
            reference.shapes(sample, rows, length)
            for rows, length in product(row_counts, lengths)
            if self._is_worthwhile(rows, length)
        ]

    def _is_worthwhile(self, rows: int, length: int | None) -> bool:
        return rows == self._rows[0] or rows * (length or 1) <= _MAX_POSITIONS

    def _result(self, inputs: Tensors, wanted: Sequence[str]) -> Result:
        if inputs and not any(tensor.size for tensor in inputs.values()):
            # There is nothing to offload, and a compiler may crash on such shapes.
            outputs = self._reference.run(inputs)
            return Result({name: outputs[name] for name in wanted if name in outputs}, "cpu")
        if not self._reference.is_rowwise(inputs):
            return self._call(self._needed(inputs, None, None), inputs, wanted)
        length = self._reference.length(inputs)
        if self._padding and length and hides_padding(inputs[self._padding.mask]):
            with suppress(_RefusedError):
                result = self._by_rows(inputs, wanted, self._lengths(length))
                if all_finite(result.outputs):
                    return result
        return self._by_rows(inputs, wanted, [length])

    def _lengths(self, length: int) -> list[int | None]:
        """Those to which it may be padded, nearest first. The last is the one to wait for."""
        nearest = max(1 << (length - 1).bit_length(), self._standing[0] if self._standing else 1)
        standing = next((each for each in self._standing if each >= length), nearest)
        return [
            *(nearest << step for step in range(standing.bit_length()) if nearest << step < standing),
            standing,
        ]

    def _by_rows(self, inputs: Tensors, wanted: Sequence[str], lengths: Sequence[int | None]) -> Result:
        total = len(next(iter(inputs.values())))
        parts, start = [], 0
        while start < total:
            shapes = self._choose(inputs, total - start, lengths)
            stop = start + next(iter(shapes.values()))[0]
            piece = {name: tensor[start:stop] for name, tensor in inputs.items()}
            try:
                parts.append(self._fitted(shapes, piece, wanted))
                start = stop
            except UnavailableError as error:
                if shapes == self._reference.shapes(inputs, self._rows[0], lengths[-1]):
                    raise
                self._rungs.give_up(shapes, error)  # Another one fits.
        if len(parts) == 1:
            return parts[0]
        return Result(
            {name: np.concatenate([part.outputs[name] for part in parts]) for name in parts[0].outputs},
            ",".join(dict.fromkeys(part.device for part in parts)),
        )

    def _fitted(self, shapes: Shapes, piece: Tensors, wanted: Sequence[str]) -> Result:
        """Runs the piece on a rung that may have more rows, and a greater length."""
        rows, count = next(iter(shapes.values()))[0], len(next(iter(piece.values())))
        own_length = self._reference.length(piece)
        piece = filled(piece, rows) if count < rows else piece
        if self._padding and own_length and shapes[self._padding.mask][1] != own_length:
            result = self._call(
                shapes, lengthened([piece], self._padding, shapes[self._padding.mask][1]), wanted
            )
            outputs = shortened(result.outputs, self._padding, own_length)
        else:
            result = self._call(shapes, piece, wanted)
            outputs = result.outputs
        return Result({name: tensor[:count] for name, tensor in outputs.items()}, result.device)

    def _choose(self, inputs: Tensors, rows_left: int, lengths: Sequence[int | None]) -> Shapes:
        row_counts = [rows for rows in self._rows[::-1] if rows * _LEAST_FILL <= rows_left] or self._rows[:1]
        better, bundled = None, self.options.bundled
        for length, rows in product(lengths, row_counts):
            if not self._is_worthwhile(rows, length):
                continue
            shapes = self._reference.shapes(inputs, rows, length)
            if self._rungs.is_ready(shapes):
                if better:
                    self._rungs.wish(better, _DEMAND)
                return shapes
            # A bundle compiles nothing that it can do without.
            if better is None and (not bundled or shapes in bundled.shapes):
                better = shapes
        return self._needed(inputs, self._rows[0], lengths[-1])

    def _needed(self, inputs: Tensors, rows: int | None, length: int | None) -> Shapes:
        shapes = self._reference.shapes(inputs, rows, length)
        if self._rungs.is_ready(shapes):
            return shapes
        if self.options.fallback:
            self._rungs.wish(shapes, 1)
            raise NotCompiledError(f"nothing is compiled yet for inputs of {described_shapes(shapes)}")
        if not self._rungs.is_known(shapes):
            self._reference.run(inputs)  # What the CPU refuses is not worth compiling for.
        return shapes

    def _call(self, shapes: Shapes, inputs: Tensors, wanted: Sequence[str]) -> Result:
        waiting = nullcontext() if self._rungs.is_ready(shapes) else self._spare_lanes.replacing_this_one()
        try:
            with waiting, self._rungs.use(shapes) as rung:
                result = rung.run(Batch(inputs, wanted))
        except SetupError as reason:
            message = f"{self._facts.placement.device} can't run inputs of {described_shapes(shapes)}"
            if isinstance(reason, UnfitError):
                raise _RefusedError(f"{message}: {reason}") from None
            raise ModelError(f"{message}; see the server's log") from None
        if error := result.errors.get(0):
            if self.options.fallback and isinstance(error, UnavailableError):
                self._rungs.give_up(shapes, error)  # Later batches go to the CPU without waiting for it.
            raise error
        return result


class _RefusedError(InvalidInputError):
    """The device fails its proof at these shapes."""
