"""The DPU's worker in a child process, as the server sees it. Turns VART's aborts into reasons."""

import re
from importlib.util import find_spec
from pathlib import Path

from batchline_protos.errors import SetupError, UnfitError
from batchline_protos.facts import ModelFacts
from batchline_workers.isolation import ChildDiedError, IsolatedWorker
from batchline_workers.worker import WorkerOptions
from batchline_workers.xmodel.dpu import DpuWorker
from batchline_workers.xmodel.graph import Graph

# VART loads whatever library the file names, so a file could otherwise run any code on the host.
RUNNER_LIBRARIES = ("libvart-dpu-runner.so", "librt-engine.so")
# VART prints these just before it aborts.
_DEVICE_FINGERPRINT = re.compile(r"dpu_fingerprint\W+(0x[0-9a-f]+)", re.IGNORECASE)
_FATAL_LINE = re.compile(r"^F\d+ [^\]\n]*\] (.*)", re.MULTILINE)


def obstacle(graph: Graph) -> str | None:
    """Why no DPU need be tried. VART is not imported, which is left to the child."""
    if not graph.dpu_subgraphs:
        return "it has no DPU subgraph; compile it for your DPU, or use --device cpu"
    if not all(map(find_spec, ("vart", "xir"))):
        return "AMD's Python modules vart and xir are not installed"
    return None


class IsolatedDpu(IsolatedWorker):
    def __init__(self, path: Path, options: WorkerOptions, graph: Graph) -> None:
        """`graph` was read from `options.frozen_file`."""
        super().__init__(DpuWorker, path, options)
        self._graph = graph

    def load(self) -> ModelFacts:
        for subgraph in self._graph.dpu_subgraphs:
            runners = subgraph.attributes.get("runner")
            library = runners.get("run") if isinstance(runners, dict) else None
            if library not in RUNNER_LIBRARIES:
                raise UnfitError(
                    f"it names the runner library {library!r}, which is not {' or '.join(RUNNER_LIBRARIES)}"
                )
        try:
            facts = super().load()
        except ChildDiedError as error:
            compiled_for = f"it was compiled for {self._graph.dpu_subgraphs[0].described_target}"
            if found := _DEVICE_FINGERPRINT.search(error.output):
                raise UnfitError(
                    f"{compiled_for}, but this DPU has fingerprint {found[1]}; compile it for that one"
                ) from None
            last_words = _FATAL_LINE.findall(error.output) or error.output.strip().splitlines()[-1:]
            reason = ": ".join([str(error), *last_words[:1]])
            raise SetupError(f"{compiled_for}, and VART could not run it: {reason}") from None
        self.options.require_offload(facts.placement)
        return facts
