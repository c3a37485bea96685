"""Cuts a graph into stages that run one after another, and runs those that are lowered to ONNX."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import SetupError
from batchline_protos.messages import Batch
from batchline_workers.onnx.cpu import CpuWorker
from batchline_workers.worker import WorkerOptions
from batchline_workers.xmodel.graph import INPUT_TYPES, Graph, Op
from batchline_workers.xmodel.lowering import lower


class Stage(Protocol):
    ops: Sequence[Op]

    def run(self, values: Tensors, threads: int) -> Tensors:
        """Given the tensors so far, by name and in the file's datatypes, returns those that it adds."""


class OnnxStage:
    def __init__(self, graph: Graph, ops: Sequence[Op], path: Path, options: WorkerOptions) -> None:
        self.ops = ops
        self._worker = CpuWorker(path, replace(options, sample=None))
        self.facts = self._worker.load_graph(lower(graph, ops), from_file=False)

    def run(self, values: Tensors, threads: int) -> Tensors:
        signature, thread_counts = self.facts.signature, self.facts.thread_counts
        inputs = {name: values[name] for name in signature.inputs_by_name}
        threads = threads if threads in thread_counts else thread_counts[-1]
        return self._worker.run(Batch(inputs, list(signature.outputs_by_name), threads=threads)).outputs


def in_order(graph: Graph, special: Sequence[Stage], path: Path, options: WorkerOptions) -> list[Stage]:
    """The special stages, with all the other ops in as few ONNX stages around them as can be."""
    known = graph.static | {op for op in graph.ops if op.type in INPUT_TYPES}
    taken = {op for stage in special for op in stage.ops}
    waiting = list(special)
    stages: list[Stage] = []
    while len(known) < len(graph.ops):
        plain = []
        for op in graph.ops:
            if op not in known and op not in taken and known.issuperset(op.operands):
                plain.append(op)
                known.add(op)
        if plain:
            stages.append(OnnxStage(graph, plain, path, options))
        ready = [stage for stage in waiting if known.issuperset(graph.boundary(stage.ops)[0])]
        if not (plain or ready):
            raise SetupError("it is damaged: its subgraphs wait for each other")
        for stage in ready:
            waiting.remove(stage)
            stages.append(stage)
            known.update(stage.ops)
    return stages
