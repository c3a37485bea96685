"""An ONNX model on the CPU in a child process, for a graph on which a caller could end its process."""

from dataclasses import replace
from pathlib import Path

import onnx

from batchline_protos.errors import InvalidInputError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers import memory
from batchline_workers.isolation import IsolatedWorker
from batchline_workers.onnx import graph
from batchline_workers.onnx.cpu import CpuWorker, ModelFile
from batchline_workers.onnx.size_limit import too_large
from batchline_workers.worker import WorkerOptions

_RECURRENT = {"RNN", "GRU", "LSTM", "DynamicQuantizeLSTM", "AttnLSTM"}


class IsolatedCpu(IsolatedWorker):
    """Every start of the child is handed the model as it was first read."""

    def __init__(self, path: Path, options: WorkerOptions, file: ModelFile, hazard: str) -> None:
        super().__init__(CappedCpuWorker, path, options, file)
        self._hazard = hazard
        self._is_recurrent = _is_recurrent(file.model)

    def load(self) -> ModelFacts:
        facts = super().load()
        return replace(facts, details={**facts.details, "process": f"its own, since {self._hazard}"})

    def run(self, batch: Batch) -> Result:
        # This mistake is an easy one to make, and would cost every caller a restart.
        for name, tensor in batch.inputs.items() if self._is_recurrent else ():
            if not tensor.size:
                raise InvalidInputError(
                    f"input {name!r}: expected at least one value, as the model has a recurrent layer, "
                    f"got shape {list(tensor.shape)}"
                )
        return super().run(batch)


class CappedCpuWorker(CpuWorker):
    """Lives in the child, where sizes may follow a request's values."""

    reads_path = False

    def load(self) -> ModelFacts:
        facts = super().load()
        memory.limit_growth()
        return facts

    def run(self, batch: Batch) -> Result:
        result = super().run(batch)
        if (size := sum(tensor.nbytes for tensor in result.outputs.values())) > memory.max_tensor_bytes():
            raise too_large(size)
        return result


def _is_recurrent(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _RECURRENT for node in graph.all_nodes(model.graph))
