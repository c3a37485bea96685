"""The model on the CPU, as the standard that a device is held to."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from batchline_protos.datatypes import DATATYPES, FLOATS, Array, Shape, Tensors
from batchline_protos.errors import BatchlineError, UnfitError
from batchline_protos.facts import Verdict
from batchline_protos.messages import Batch
from batchline_protos.padding import all_finite, cut, lengthened
from batchline_protos.samples import random_tensor
from batchline_workers.onnx import graph
from batchline_workers.onnx.accelerated import ranges
from batchline_workers.onnx.accelerated.program import program_of
from batchline_workers.onnx.accelerated.trial import Trial
from batchline_workers.worker import Loaded, WorkerOptions


class Reference:
    def __init__(self, path: Path, options: WorkerOptions, cpu: Loaded) -> None:
        self.cpu, self.facts = cpu, cpu.facts
        if self.facts.sample is None:
            raise UnfitError(
                "it can't be checked, as it refuses made-up inputs; give real ones with --sample"
            )
        self.sample = self.facts.sample
        self._sample_is_real = options.sample is not None
        if options.assume_independent_rows and not self.facts.verdict.independent:
            fixed = self.facts.signature.declared_rows
            self.verdict = Verdict(True, "it is assumed", next(iter(fixed), None))
        else:
            self.verdict = self.facts.verdict
        model = graph.read_model(path)
        self.program = program_of(model, path)
        self.table_sizes = ranges.table_sizes(model.graph)
        self._steps = ranges.output_steps(model.graph)

    def run(self, inputs: Tensors) -> Tensors:
        outputs = list(self.facts.signature.outputs_by_name)
        result = self.cpu.worker.run(Batch(inputs, outputs, threads=self.facts.thread_counts[-1]))
        if error := result.errors.get(0):
            raise error
        return result.outputs

    def shapes(self, inputs: Tensors, rows: int | None, length: int | None) -> dict[str, Shape]:
        """Those of the inputs, but with that many rows and that length, where they are given."""
        shapes = {name: list(tensor.shape) for name, tensor in inputs.items()}
        for name, shape in shapes.items():
            if rows:
                shape[0] = rows
            if length and self.verdict.padding and name in self.verdict.padding.input_axes:
                shape[self.verdict.padding.input_axes[name]] = length
        return {name: tuple(shape) for name, shape in shapes.items()}

    def sample_like(self, shapes: Mapping[str, Shape]) -> Tensors:
        return self._inputs(shapes, random=False)

    def longest(self, limit: int) -> int:
        """For a model with padding: the greatest length that it takes, up to the limit."""

        def refuses(length: int) -> bool:
            try:
                self.run(self.sample_like(self.shapes(self.sample, self.verdict.fixed_rows or 1, length)))
            except BatchlineError:
                return True
            return False

        return max(1, bisect_left(range(1, limit), True, key=refuses)) if refuses(limit) else limit

    def trial(self, shapes: Mapping[str, Shape]) -> Trial:
        """On the user's sample, or else on random values. Raises UnfitError if the CPU runs neither."""
        trial, refusal = None, None
        for random in (False, True) if self._sample_is_real else (True, False):
            try:
                trial = self._trial(self._inputs(shapes, random))
            except BatchlineError as error:
                refusal = error
                continue
            if all_finite(trial.expected):
                break
        if trial is None:
            raise UnfitError(f"it can't be checked at these shapes: on the CPU, {refusal}")
        return trial

    def _inputs(self, shapes: Mapping[str, Shape], random: bool) -> Tensors:
        rng = np.random.default_rng(0)
        inputs = {}
        for name, shape in shapes.items():
            spec = self.facts.signature.inputs_by_name[name]
            if not random and name in self.sample:
                inputs[name] = _tiled(self.sample[name], shape)
            elif name in self.table_sizes and DATATYPES[spec.dtype] not in FLOATS:
                bound = min(
                    self.table_sizes[name], np.iinfo(np.int64 if spec.dtype == bool else spec.dtype).max
                )
                inputs[name] = np.asarray(rng.integers(0, bound, shape)).astype(spec.dtype)
            else:
                inputs[name] = np.asarray(random_tensor(spec, shape, rng))
        if padding := self.verdict.padding:
            inputs[padding.mask] = np.ones_like(inputs[padding.mask])
        return inputs

    def _trial(self, inputs: Tensors) -> Trial:
        if not self.is_rowwise(inputs):
            return Trial(inputs, self.run(inputs), steps=self._steps)
        length = self.length(inputs)
        if (padding := self.verdict.padding) and length and length > 1:
            own_length = length * 3 // 4
            short = cut(inputs, padding.input_axes, own_length)
            trial = Trial(lengthened([short], padding, length), self._alone(short), padding, own_length)
        else:
            trial = Trial(inputs, self._alone(inputs))
        return replace(trial, steps=self._steps, rows=len(next(iter(inputs.values()))))

    def _alone(self, inputs: Tensors) -> Tensors:
        rows, step = len(next(iter(inputs.values()))), self.verdict.fixed_rows or 1
        answers = [
            self.run({name: tensor[row : row + step] for name, tensor in inputs.items()})
            for row in range(0, rows, step)
        ]
        return {name: np.concatenate([answer[name] for answer in answers]) for name in answers[0]}

    def is_rowwise(self, inputs: Tensors) -> bool:
        """Whether rows may be added to these inputs, and run apart."""
        return self.verdict.independent and self.facts.signature.has_rows(inputs)

    def length(self, inputs: Tensors) -> int | None:
        """Of rowwise inputs, if they have one that can be padded."""
        axes = self.verdict.padding.input_axes if self.verdict.padding else {}
        lengths = {inputs[name].shape[axis] for name, axis in axes.items()}
        return lengths.pop() if len(lengths) == 1 else None


def _tiled(tensor: Array, shape: Shape) -> Array:
    if tensor.ndim != len(shape) or not tensor.size:
        return np.resize(tensor, shape)
    for axis, size in enumerate(shape):
        tensor = tensor.take(range(size), axis, mode="wrap")
    return tensor
