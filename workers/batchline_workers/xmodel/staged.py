"""Runs a whole xmodel graph, stage by stage. By itself it runs every stage on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from batchline_protos.errors import BatchlineError, SetupError
from batchline_protos.facts import ModelFacts, Verdict
from batchline_protos.messages import Batch, Result
from batchline_protos.samples import sample_inputs
from batchline_workers.profiling import with_profile
from batchline_workers.worker import Worker, WorkerOptions
from batchline_workers.xmodel.custom import custom_stages
from batchline_workers.xmodel.graph import INPUT_TYPES, Graph
from batchline_workers.xmodel.lowering import arithmetic, has_free_batch, repaired
from batchline_workers.xmodel.ports import Ports
from batchline_workers.xmodel.profiling import profile_stages
from batchline_workers.xmodel.reader import read_xmodel
from batchline_workers.xmodel.stages import OnnxStage, Stage, in_order

# A graph with a tensor this large needs most of a gigabyte for each row, so it runs one row at a time.
_HUGE_ELEMENTS = 1 << 25


class StagedWorker(Worker):
    device = "cpu"

    def __init__(self, path: Path, options: WorkerOptions, graph: Graph | None = None) -> None:
        super().__init__(path, options)
        self._graph = graph
        self._stages: list[Stage] = []

    def device_stages(self, graph: Graph) -> Sequence[Stage]:
        """The stages that don't run on the CPU."""
        return ()

    def load(self) -> ModelFacts:
        graph = self._graph or repaired(read_xmodel(self.options.frozen_file or self.path))
        free_batch = has_free_batch(graph)
        self._ports = Ports(graph, free_batch=free_batch)
        is_huge = (
            max(math.prod(op.output.shape) for op in graph.ops if op not in graph.static) >= _HUGE_ELEMENTS
        )
        if is_huge and len(self.options.thread_counts) > 1:
            self.options = replace(self.options, thread_counts=self.options.thread_counts[-1:], lanes=1)
        on_device = self.device_stages(graph)
        elsewhere = graph.static.union(*(stage.ops for stage in on_device))
        on_cpu = [op for op in graph.ops if op not in elsewhere and op.type not in INPUT_TYPES]
        custom = custom_stages(graph, on_cpu, self.options.operators, self.path.parent, free_batch=free_batch)
        self._stages = in_order(graph, [*on_device, *custom], self.path, self.options)
        self._profile = partial(profile_stages, graph, self._stages, self.path)
        lowered = [stage.facts for stage in self._stages if isinstance(stage, OnnxStage)]

        sample = sample_inputs(self._ports.signature)
        if sample:
            try:
                self.run(Batch(sample, (), threads=self.options.thread_counts[-1]))
            except Exception as error:
                kind = "" if isinstance(error, BatchlineError) else f"{type(error).__name__}: "
                raise SetupError(f"a trial run failed: {kind}{error}") from None
        return ModelFacts(
            self._ports.signature,
            _verdict(lowered, free_batch=free_batch, is_huge=is_huge),
            platform="vitis_xmodel",
            concurrency=None,
            repeatable=True,
            thread_counts=self.options.thread_counts,
            cost_follows_shape=not (on_device or custom)
            and all(facts.cost_follows_shape for facts in lowered),
            sample=sample,
            details={"arithmetic": arithmetic()},
        )

    def run(self, batch: Batch) -> Result:
        values = self._ports.to_graph(batch.inputs)
        for stage in self._stages:
            values |= stage.run(values, batch.threads)
        result = Result(self._ports.to_caller(values, batch.inputs), self.device)
        return (
            with_profile(result, partial(self._profile, values, batch.threads)) if batch.profile else result
        )

    def close(self) -> None:
        self._stages.clear()


def _verdict(lowered: Sequence[ModelFacts], *, free_batch: bool, is_huge: bool) -> Verdict:
    """A DPU and a custom operator take rows one by one, so only a lowered stage could mix them."""
    if not free_batch:
        return Verdict(False, "the file's own batch is part of its arithmetic")
    refusals = (facts.verdict for facts in lowered if not facts.verdict.independent)
    return next(refusals, Verdict(True, "every operator keeps the rows apart", 1 if is_huge else None))
