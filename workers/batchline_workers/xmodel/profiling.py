"""An xmodel's profile, in terms of its own ops and tensors and not those that it is lowered to."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from batchline_protos.datatypes import Tensors
from batchline_protos.messages import Batch
from batchline_protos.profile import Layer, Profile
from batchline_workers.onnx.profiling.cpu import layers_on_cpu
from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering import lower
from batchline_workers.xmodel.stages import OnnxStage, Stage

_WHOLE_SUBGRAPHS = "VART times a DPU subgraph only as a whole, and gives no cycles."


def profile_stages(
    graph: Graph, stages: Sequence[Stage], path: Path, values: Tensors, threads: int
) -> Profile:
    """`values` are all the tensors of a run that has just ended."""
    layers = tuple(_Profiler(graph, path, values, threads).layers(stages))
    return Profile(layers, notes=(_WHOLE_SUBGRAPHS,) if any(each.device == "dpu" for each in layers) else ())


class _Profiler:
    def __init__(self, graph: Graph, path: Path, values: Tensors, threads: int) -> None:
        self._graph = graph
        self._path = path
        self._values = values
        self._threads = threads
        given = graph.inputs[0].output
        self._batches = values[given.name].size // math.prod(given.shape)

    def layers(self, stages: Sequence[Stage]) -> Iterator[Layer]:
        subgraphs = {subgraph.ops: subgraph for subgraph in self._graph.dpu_subgraphs}
        for stage in stages:
            if isinstance(stage, OnnxStage):
                yield from self._lowered(stage)
                continue
            started = time.perf_counter()
            stage.run(self._values, self._threads)
            time_us = round((time.perf_counter() - started) * 1e6, 1)
            if subgraph := subgraphs.get(tuple(stage.ops)):
                taken, given = self._graph.boundary(stage.ops)
                weights = {each for op in stage.ops for each in op.operands} & self._graph.static
                read, written = self._bytes([*taken, *weights]), self._bytes(given)
                yield Layer(subgraph.name, "subgraph", "dpu", time_us, read, written)
            else:
                yield self._on_cpu(stage.ops[0], time_us)

    def _lowered(self, stage: OnnxStage) -> Iterator[Layer]:
        signature = stage.facts.signature
        inputs = {name: self._values[name] for name in signature.inputs_by_name}
        batch = Batch(inputs, list(signature.outputs_by_name), threads=self._threads)
        times = dict.fromkeys((op.name for op in stage.ops), 0.0)
        owner = stage.ops[0].name
        for kernel in layers_on_cpu(lower(self._graph, stage.ops, named=True), {}, self._path, batch):
            # A change of layout that the runtime added is charged to the op before it.
            owner = kernel.name if kernel.name in times else owner
            times[owner] += kernel.time_us
        return (self._on_cpu(op, times[op.name]) for op in stage.ops)

    def _on_cpu(self, op: Op, time_us: float) -> Layer:
        return Layer(op.name, op.type, "cpu", time_us, self._bytes(op.operands), self._bytes([op]))

    def _bytes(self, ops: Iterable[Op]) -> int:
        """Of their results, in the file's own datatypes."""
        return sum(
            math.prod(op.output.shape)
            * (1 if op.output.datatype == "INT8" else 4)
            * (1 if op in self._graph.static else self._batches)
            for op in ops
        )
