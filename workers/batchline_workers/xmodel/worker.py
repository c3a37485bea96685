"""The worker for xmodel files: chooses between a DPU and the CPU."""

import logging
import os
import re
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from batchline_protos.errors import SetupError
from batchline_protos.facts import Description, ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.isolation import ChildDiedError, IsolatedWorker
from batchline_workers.worker import Worker, WorkerOptions
from batchline_workers.xmodel.dpu import DpuWorker
from batchline_workers.xmodel.graph import Graph, Subgraph
from batchline_workers.xmodel.lowering import has_free_batch, refuse_ryzen_ai, repaired
from batchline_workers.xmodel.ports import Ports
from batchline_workers.xmodel.reader import read_xmodel
from batchline_workers.xmodel.staged import StagedWorker

log = logging.getLogger("batchline")

# VART loads whatever library the file names, so a file could otherwise run any code on the host.
RUNNER_LIBRARIES = ("libvart-dpu-runner.so", "librt-engine.so")
# VART prints these just before it aborts.
_DEVICE_FINGERPRINT = re.compile(r"dpu_fingerprint\W+(0x[0-9a-f]+)", re.IGNORECASE)
_FATAL_LINE = re.compile(r"^F\d+ [^\]\n]*\] (.*)", re.MULTILINE)


class XmodelWorker(Worker):
    suffixes = (".xmodel",)
    devices = ("cpu", "dpu")

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        super().__init__(path, options)
        self._inner = Worker(path, options)
        self._held = ExitStack()

    def describe(self) -> Description:
        graph = repaired(read_xmodel(self.path))
        operators = Counter(op.type for op in graph.ops)
        details = {
            "target": ", ".join(dict.fromkeys(map(_target, graph.dpu_subgraphs)))
            or "none: it is not compiled",
            **{
                f"subgraph {number}": f"{subgraph.device}, {len(subgraph.ops)} ops: {subgraph.name}"
                for number, subgraph in enumerate(graph.subgraphs, 1)
            },
            "operators": ", ".join(f"{name} x{count}" for name, count in operators.most_common()),
        }
        return Description(Ports(graph, free_batch=has_free_batch(graph)).signature, details)

    def load(self) -> ModelFacts:
        graph = repaired(read_xmodel(self.path))
        for subgraph in graph.dpu_subgraphs:
            refuse_ryzen_ai(subgraph)
        device = self.options.device
        if device == "dpu" or (device == "auto" and graph.dpu_subgraphs):
            try:
                return self._load_on_dpu(graph)
            except SetupError as reason:
                if device == "dpu":
                    raise
                self.close()
                facts = self._load_on_cpu(graph, passed_over=reason)
                level = logging.WARNING if _has_vart() else logging.INFO
                log.log(level, "%s runs on the CPU, not on a DPU: %s", self.path.name, reason)
                return facts
        return self._load_on_cpu(graph)

    def run(self, batch: Batch) -> Result:
        return self._inner.run(batch)

    def close(self) -> None:
        with self._held:
            self._inner.close()

    def _load_on_cpu(self, graph: Graph, passed_over: SetupError | None = None) -> ModelFacts:
        self._inner = worker = StagedWorker(self.path, self.options)
        try:
            return worker.load_graph(graph)
        except SetupError as reason:
            if passed_over and _has_vart() and str(passed_over) != str(reason):
                raise SetupError(f"on the DPU, {passed_over}; on the CPU, {reason}") from None
            raise

    def _load_on_dpu(self, graph: Graph) -> ModelFacts:
        if not graph.dpu_subgraphs:
            raise SetupError("it has no DPU subgraph; compile it for your DPU, or use --device cpu")
        if not _has_vart():
            raise SetupError("AMD's Python modules vart and xir are not installed")
        # Every restart of the child must load the very bytes that are checked here. A file in memory
        # can't be replaced, and leaves nothing behind. Like VART, it is Linux's alone.
        copy = self._held.enter_context(os.fdopen(os.memfd_create(self.path.stem[:64]), "wb"))
        copy.write(self.path.read_bytes())
        copy.flush()
        frozen_file = Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
        graph = read_xmodel(frozen_file)
        for subgraph in graph.dpu_subgraphs:
            runners = subgraph.attributes.get("runner")
            library = runners.get("run") if isinstance(runners, dict) else None
            if library not in RUNNER_LIBRARIES:
                raise SetupError(
                    f"it names the runner library {library!r}, which is not {' or '.join(RUNNER_LIBRARIES)}"
                )
        self._inner = IsolatedWorker(DpuWorker, self.path, replace(self.options, frozen_file=frozen_file))
        try:
            return self._inner.load()
        except ChildDiedError as error:
            compiled_for = f"it was compiled for {_target(graph.dpu_subgraphs[0])}"
            if found := _DEVICE_FINGERPRINT.search(error.output):
                raise SetupError(
                    f"{compiled_for}, but this DPU has fingerprint {found[1]}; compile it for that one"
                ) from None
            last_words = _FATAL_LINE.findall(error.output) or error.output.strip().splitlines()[-1:]
            reason = ": ".join([str(error), *last_words[:1]])
            raise SetupError(f"{compiled_for}, and VART could not run it: {reason}") from None


def _target(subgraph: Subgraph) -> str:
    return f"{subgraph.target} (fingerprint {subgraph.fingerprint:#x})"


def _has_vart() -> bool:
    """Without importing it, which is left to the child."""
    return all(map(find_spec, ("vart", "xir")))
