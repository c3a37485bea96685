"""An ONNX model on one provider, as the server's process sees it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from batchline_protos.datatypes import DTYPES, Array, Tensors
from batchline_protos.errors import InvalidInputError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import Placement
from batchline_workers.devices.providers import Provider
from batchline_workers.onnx.accelerated.ladder import Ladder
from batchline_workers.onnx.accelerated.proof import Task
from batchline_workers.onnx.accelerated.reference import Reference
from batchline_workers.onnx.accelerated.rungs import Shapes
from batchline_workers.onnx.profiling.accelerated import IsolatedSession, run_profiled
from batchline_workers.worker import Loaded, Worker, WorkerOptions

_HALVES = {DTYPES["INT64"]: np.iinfo("int32"), DTYPES["UINT64"]: np.iinfo("uint32")}


class AcceleratedWorker(Worker):
    def __init__(self, path: Path, options: WorkerOptions, provider: Provider, reference: Reference) -> None:
        super().__init__(path, options)
        self._provider = provider
        self._reference = reference
        self._inner = Worker(path, options)

    def load(self) -> ModelFacts:
        if self._provider.static_shapes:
            self._inner = Ladder(self.path, self.options, self._reference, self._new_session)
        else:
            self._inner = self._new_session(_trial_shapes(self._reference))
        facts = self._inner.load()
        return replace(facts, placement=self.placement() or facts.placement, tolerance=self.options.tolerance)

    def run(self, batch: Batch) -> Result:
        self._check_integers(batch.inputs)
        return run_profiled(self._inner.run, batch) if batch.profile else self._inner.run(batch)

    def compile(self) -> Iterator[tuple[int, int]]:
        return self._inner.compile()

    def is_ready(self) -> bool:
        return self._inner.is_ready()

    def placement(self) -> Placement | None:
        return self._inner.placement()

    def to_probe(self, facts: ModelFacts) -> Sequence[Loaded]:
        """A probe would reach only a ladder's first rung, so each is tried as it is compiled."""
        return [self._reference.cpu] if self._provider.static_shapes else super().to_probe(facts)

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        self._inner.watch(on_change)

    def close(self) -> None:
        self._inner.close()

    def _new_session(self, shapes: Shapes) -> Worker:
        reference = self._reference
        trial = reference.trial(shapes)
        task = Task(
            self._provider.name, reference.program, trial, Path(tempfile.mkdtemp(prefix="batchline-"))
        )
        return IsolatedSession(self.path, self.options, task, reference.facts)

    def _check_integers(self, inputs: Tensors) -> None:
        """The CPU refuses an index outside its table, where devices answer with something else. Those that
        compile a graph don't count negative ones from the end."""
        for name, size in self._reference.table_sizes.items():
            if name in inputs:
                _check_range(
                    name, inputs[name], "indices", 0 if self._provider.static_shapes else -size, size - 1
                )
        for name, tensor in inputs.items() if self._provider.narrows_integers else ():
            if half := _HALVES.get(tensor.dtype):
                _check_range(
                    name, tensor, f"integers that {self._provider.name} can hold,", half.min, half.max
                )


def _check_range(name: str, tensor: Array, what: str, lowest: int, highest: int) -> None:
    if tensor.size and not lowest <= tensor.min() <= tensor.max() <= highest:
        came = tensor.min() if tensor.min() < lowest else tensor.max()
        raise InvalidInputError(f"input {name!r}: expected {what} from {lowest} to {highest}, got {came}")


def _trial_shapes(reference: Reference) -> Shapes:
    """Two rows show a device that mixes them."""
    sample = reference.sample
    has_free_rows = reference.is_rowwise(sample) and not reference.verdict.fixed_rows
    return reference.shapes(sample, 2 if has_free_rows else None, None)
