"""Runs DPU subgraphs through VART. VART aborts the process on most errors, so this runs only in a child."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec
import numpy as np

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import ModelError, SetupError, UnfitError
from batchline_protos.facts import ModelFacts
from batchline_workers.worker import WorkerOptions
from batchline_workers.xmodel.accounting import compiled_placement
from batchline_workers.xmodel.graph import Graph, Op, Subgraph
from batchline_workers.xmodel.lowering import is_built_in
from batchline_workers.xmodel.staged import StagedWorker
from batchline_workers.xmodel.stages import OnnxStage, Stage

log = logging.getLogger("batchline")

DEFAULT_LANES = 3


class DpuWorker(StagedWorker):
    device = "dpu"

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        lanes = options.lanes if options.lanes_were_given else DEFAULT_LANES
        super().__init__(path, replace(options, lanes=lanes, thread_counts=options.thread_counts[:1]))
        self._dpu_stages: list[DpuStage] = []
        self._checks: list[str] = []
        self._errors: list[float] = []

    def load(self) -> ModelFacts:
        facts = super().load()
        verdict = facts.verdict
        if verdict.independent:
            verdict = replace(verdict, fixed_rows=min(stage.batch for stage in self._dpu_stages))
        details = {"against cpu": "; ".join(self._checks)}
        error = max(self._errors) if len(self._errors) == len(self._dpu_stages) else None
        return replace(
            facts,
            verdict=verdict,
            placement=msgspec.structs.replace(self._placement, error=error),
            concurrency=self.options.lanes,
            waits_on_device=True,
            details=details,
        )

    def device_stages(self, graph: Graph) -> Sequence[Stage]:
        self._placement = compiled_placement(graph)
        xir, vart = import_module("xir"), import_module("vart")
        # The runners point into this graph, and must not outlive it.
        self._xir_graph = xir.Graph.deserialize(str(self.options.frozen_file or self.path))
        for child in self._xir_graph.get_root_subgraph().toposort_child_subgraph():
            if child.has_attr("device") and child.get_attr("device") == "DPU":
                runners = [
                    _Runner(vart.Runner.create_runner(child, "run")) for _ in range(self.options.lanes)
                ]
                subgraph = _own_subgraph(graph, runners[0])
                self._checks.append(self._warm_up(graph, subgraph, runners))
                self._dpu_stages.append(DpuStage(subgraph.ops, runners))
        if len(self._dpu_stages) != len(graph.dpu_subgraphs):
            raise SetupError(
                f"XIR finds {len(self._dpu_stages)} of its {len(graph.dpu_subgraphs)} DPU subgraphs"
            )
        return self._dpu_stages

    def close(self) -> None:
        super().close()
        self._dpu_stages.clear()

    def _warm_up(self, graph: Graph, subgraph: Subgraph, runners: list["_Runner"]) -> str:
        """A wrong fingerprint shows only at the first run. Distinct rows show a DPU that mixes them."""
        rng = np.random.default_rng(0)
        step = graph.boundary(subgraph.ops)[0][0].output.shape[0]  # The file's own batch.
        rows = math.lcm(step, runners[0].batch)
        inputs = {
            name: rng.integers(-128, 128, (rows, *buffer.shape[1:]), np.int8)
            for name, buffer in runners[0].inputs.items()
        }
        answers = [runner.run(inputs) for runner in runners]
        try:
            if not all(map(is_built_in, subgraph.ops)):
                raise SetupError("it has an operator that is not built in")
            exact = OnnxStage(graph, subgraph.ops, self.path, WorkerOptions())
        except SetupError as reason:
            log.warning(
                "the DPU's answers for %s can't be checked against the CPU's: %s", self.path.name, reason
            )
            return f"not compared, as {reason}"
        worst, error = 0, 0.0
        for row in range(0, rows, step):
            own = slice(row, row + step)
            expected = exact.run({name: tensor[own] for name, tensor in inputs.items()}, threads=1)
            for name, tensor in expected.items():
                steps = max(int(np.abs(answer[name][own] - tensor.astype(int)).max()) for answer in answers)
                if steps > 1:
                    raise UnfitError(
                        f"the DPU's tensor {name!r} differs from the exact result by up to {steps} steps, "
                        f"in row {row + 1} of {rows}"
                    )
                worst = max(worst, steps)
                error = max(error, steps / max(1, int(np.abs(tensor.astype(int)).max())))
        self._errors.append(error)
        return "within one step" if worst else "identical"


class DpuStage:
    def __init__(self, ops: Sequence[Op], runners: Sequence["_Runner"]) -> None:
        self.ops = ops
        self.batch = runners[0].batch
        # A runner is not re-entrant, so there is one for each lane.
        self._idle: SimpleQueue[_Runner] = SimpleQueue()
        for runner in runners:
            self._idle.put(runner)

    def run(self, values: Tensors, threads: int) -> Tensors:
        runner = self._idle.get()
        try:
            return runner.run(values)
        finally:
            self._idle.put(runner)


class _Runner:
    """VART checks no array's size or strides, so it only ever gets these buffers, made to its own shapes."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self.inputs = _buffers(runner.get_input_tensors())
        self.outputs = _buffers(runner.get_output_tensors())
        self.batch = len(next(iter(self.inputs.values())))

    def run(self, values: Tensors) -> Tensors:
        """Takes any number of rows, a hardware batch at a time."""
        rows = len(values[next(iter(self.inputs))])
        results = {
            name: np.empty((rows, *buffer.shape[1:]), np.int8) for name, buffer in self.outputs.items()
        }
        for start in range(0, rows, self.batch):
            count = min(self.batch, rows - start)
            for name, buffer in self.inputs.items():
                buffer[:count] = values[name][start : start + count]
                buffer[count:] = 0
            job = self._runner.execute_async(list(self.inputs.values()), list(self.outputs.values()))
            if status := self._runner.wait(job) or job[1]:
                raise ModelError(f"the DPU failed with status {status}")
            for name, buffer in self.outputs.items():
                results[name][start : start + count] = buffer[:count]
        return results


def _buffers(tensors: Sequence[Any]) -> Tensors:
    for tensor in tensors:
        if tensor.dtype != "xint8":
            raise SetupError(
                f"the DPU's tensor {tensor.name!r} is {tensor.dtype}, and only xint8 is supported"
            )
    return {tensor.name: np.zeros(tuple(tensor.dims), np.int8) for tensor in tensors}


def _own_subgraph(graph: Graph, runner: _Runner) -> Subgraph:
    """The subgraph whose tensors are the runner's. Only the batch may differ, as the hardware sets that."""
    theirs = [
        {name: buffer.shape for name, buffer in buffers.items()}
        for buffers in (runner.inputs, runner.outputs)
    ]
    for subgraph in graph.dpu_subgraphs:
        ours = [
            {op.output.name: (runner.batch, *op.output.shape[1:]) for op in side}
            for side in graph.boundary(subgraph.ops)
        ]
        if ours == theirs:
            return subgraph
    raise SetupError(
        f"VART's runner takes {theirs[0]} and gives {theirs[1]}, like no DPU subgraph of the file"
    )
