"""An ONNX model on ONNX Runtime's CPU provider, in this process."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import BatchlineError, InvalidInputError, ModelError, SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.late_imports import late_imports
from batchline_workers.onnx import graph, trials
from batchline_workers.onnx.analysis import batching_verdict, cost_follows_shape
from batchline_workers.onnx.session import Session, open_on_cpu, plain_message, session_settings
from batchline_workers.onnx.signature import read_signature
from batchline_workers.onnx.size_limit import SizeLimit
from batchline_workers.onnx.weights import copying_weights, embed_inner_weights
from batchline_workers.profiling import FileStamps, with_profile
from batchline_workers.worker import Worker, WorkerOptions

# Each session holds its own copy of the weights. Sessions beyond the first must fit in this.
_MAX_COPIED_WEIGHT_BYTES = 512 << 20
_ABOUT_INPUTS = re.compile("shape|dimension|broadcast|rank|unknown category", re.IGNORECASE)


@dataclass(frozen=True)
class ModelFile:
    model: onnx.ModelProto
    stamps: FileStamps
    """Of the file and its external weights, as they were when it was read."""
    weight_stamps: FileStamps

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        stamps = FileStamps([path])
        model = graph.read_model(path)
        if any(node.op_type == "EPContext" for node in model.graph.node):
            raise SetupError(
                "it is already compiled for a device (it has EPContext nodes), so its answers can't be "
                "checked on the CPU; give the original model, which `batchline compile` can compile ahead"
            )
        weights = [path.parent / name for name in graph.external_files(model)]
        stamps.add(weights)
        return cls(model, stamps, FileStamps(weights))


class CpuWorker(Worker):
    reads_path = True
    """The runtime may read the file for itself, which saves a copy of the weights."""

    def __init__(self, path: Path, options: WorkerOptions, file: ModelFile | None = None) -> None:
        super().__init__(path, options)
        self._file = file
        self._sessions: dict[int, Iterator[Session]] = {}
        self._canary: Tensors | None = None
        self._canary_size = math.inf

    def load(self) -> ModelFacts:
        file, self._file = self._file or ModelFile.read(self.path), None
        self._files = file.stamps
        facts = self.load_graph(file.model, from_file=True)
        if changed := (file.stamps if self.reads_path else file.weight_stamps).changed():
            raise SetupError(f"{changed[0].name} has changed since the model was read; load it again")
        return facts

    def load_graph(self, model: onnx.ModelProto, *, from_file: bool) -> ModelFacts:
        details = graph.describe(model)
        changed = graph.unzip_maps(model) | graph.name_locales(model) | embed_inner_weights(model, self.path)
        addition, twins = graph.fp32_twins(model)
        # Protobuf reads two messages in a row as their union.
        as_saved = from_file and self.reads_path and not (changed or twins)
        real_path = graph.follow_links(model, self.path) if from_file and not as_saved else None
        rewritten = None if as_saved else model.SerializeToString() + addition.SerializeToString()

        thread_counts = self.options.thread_counts
        most_sessions = 1 + _MAX_COPIED_WEIGHT_BYTES // max(1, graph.weight_bytes(model))
        # Callers of one session share its threads, so lanes that each have several need one each.
        copies = min(self.options.lanes, most_sessions) if thread_counts[0] > 1 else 1
        thread_counts = thread_counts[-most_sessions:]
        weight_files = graph.external_files(model)

        def open_session(threads: int) -> Session:
            settings = session_settings(real_path, threads)
            with copying_weights(settings, real_path or self.path, weight_files):
                return Session(open_on_cpu(rewritten or self.path, settings), twins)

        for threads in thread_counts:
            self._sessions[threads] = cycle([open_session(threads) for _ in range(copies)])

        session = next(self._sessions[thread_counts[-1]])
        signature = read_signature(model, session.native, twins.values())
        self._size_limit = SizeLimit(model)
        self._canary = trials.working_sample(session, signature, self.options.sample)
        self._canary_size = math.inf if self._canary is None else _size(self._canary)
        if self._canary:
            self._size_limit.check(self._canary)  # So that the first request need not be traced.
        verdict = batching_verdict(model, signature)
        if self._canary and not verdict.independent:
            signature = trials.without_needless_names(session, signature, self._canary)
        return ModelFacts(
            signature,
            verdict,
            platform="onnxruntime_onnx",
            concurrency=None,
            repeatable=True,
            thread_counts=thread_counts,
            cost_follows_shape=cost_follows_shape(model),
            sample=self._canary,
            details=details,
        )

    def run(self, batch: Batch) -> Result:
        self._size_limit.check(batch.inputs)
        session = next(self._sessions[batch.threads])
        try:
            outputs = session.run(batch.inputs, batch.outputs)
        except BatchlineError:
            raise
        except Exception as error:
            if self._is_the_inputs_fault(error, session, batch):
                raise InvalidInputError(f"the model refused the input: {plain_message(error)}") from None
            raise ModelError(f"the model failed: {plain_message(error)}") from None
        if (size := _size(batch.inputs)) < self._canary_size:
            # The smallest, since it is run after a failure, and that may be on the event loop.
            # A copy, since a view would keep the whole message that it came in.
            self._canary = {name: tensor.copy() for name, tensor in batch.inputs.items()}
            self._canary_size = size
        if batch.profile:
            with late_imports:
                from batchline_workers.onnx.profiling.cpu import profile_file

            return with_profile(Result(outputs, "cpu"), partial(profile_file, self.path, self._files, batch))
        return Result(outputs, "cpu")

    def close(self) -> None:
        self._sessions.clear()

    def _is_the_inputs_fault(self, error: Exception, session: Session, batch: Batch) -> bool:
        """The runtime seldom says. But if inputs that are known to run still do, the model is sound."""
        if isinstance(error, InvalidArgument):
            return True
        if self._canary is None:
            return bool(_ABOUT_INPUTS.search(plain_message(error)))
        try:
            session.run(self._canary, batch.outputs)
        except Exception:
            return False
        return True


def _size(inputs: Tensors) -> float:
    """Infinite if one is empty, since the runtime may then skip the work that shows a model to be sound."""
    size = 0.0
    for tensor in inputs.values():
        size += tensor.size or math.inf
    return size
