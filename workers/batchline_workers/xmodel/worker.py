"""The worker for xmodel files: chooses between a DPU and the CPU."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from batchline_protos.facts import Description, ModelFacts
from batchline_workers.late_imports import late_imports
from batchline_workers.placed import PlacedWorker
from batchline_workers.worker import Worker, WorkerOptions


class XmodelWorker(PlacedWorker):
    suffixes = (".xmodel",)
    devices = ("cpu", "dpu")

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        super().__init__(path, options)
        self._held = ExitStack()

    def describe(self) -> Description:
        with late_imports:
            from batchline_workers.xmodel.accounting import compiled_placement
            from batchline_workers.xmodel.lowering import has_free_batch, repaired
            from batchline_workers.xmodel.ports import Ports
            from batchline_workers.xmodel.reader import read_xmodel

        graph = repaired(read_xmodel(self.path))
        operators = Counter(op.type for op in graph.ops)
        details = {
            "target": ", ".join(dict.fromkeys(each.described_target for each in graph.dpu_subgraphs))
            or "none: it is not compiled",
            **{
                f"subgraph {number}": f"{subgraph.device}, {len(subgraph.ops)} ops: {subgraph.name}"
                for number, subgraph in enumerate(graph.subgraphs, 1)
            },
            "operators": ", ".join(f"{name} x{count}" for name, count in operators.most_common()),
        }
        planned = compiled_placement(graph) if graph.dpu_subgraphs else None
        return Description(Ports(graph, free_batch=has_free_batch(graph)).signature, details, planned)

    def load(self) -> ModelFacts:
        self._read(self.path)
        return super().load()

    def candidates(self) -> tuple[Sequence[str], dict[str, str]]:
        with late_imports:
            from batchline_workers.xmodel.isolated import obstacle

        if reason := obstacle(self._graph):
            return [], {"dpu": reason}
        # Every start of the child must load the very bytes that are checked here. A file with no name
        # can't be replaced, and leaves nothing behind. Like VART, /proc is Linux's alone.
        copy = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(self.path.read_bytes())
        copy.flush()
        frozen_file = Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
        self.options = replace(self.options, frozen_file=frozen_file)
        self._read(frozen_file)
        return ["dpu"], {}

    def on_cpu(self) -> Worker:
        with late_imports:
            from batchline_workers.xmodel.staged import StagedWorker

        return StagedWorker(self.path, self.options, self._graph)

    def on_device(self, device: str) -> Worker:
        with late_imports:
            from batchline_workers.xmodel.isolated import IsolatedDpu

        return IsolatedDpu(self.path, self.options, self._graph)

    def companions(self) -> Sequence[str]:
        """An operator's file may import those beside it."""
        folders = {Path(each.strip().rpartition(":")[0]).parent for each in self.options.operators.values()}
        return [
            str(folder / file.name) for folder in folders for file in (self.path.parent / folder).glob("*.py")
        ]

    def close(self) -> None:
        with self._held:
            super().close()

    def _read(self, file: Path) -> None:
        with late_imports:
            from batchline_workers.xmodel.lowering import refuse_ryzen_ai, repaired
            from batchline_workers.xmodel.reader import read_xmodel

        self._graph = repaired(read_xmodel(file))
        for subgraph in self._graph.dpu_subgraphs:
            refuse_ryzen_ai(subgraph)
