"""The worker for ONNX files, on ONNX Runtime's CPU provider."""

import threading
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import BatchlineError, InvalidInputError, ModelError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import Signature
from batchline_workers.onnx import graph
from batchline_workers.onnx.analysis import batching_verdict, cost_follows_shape
from batchline_workers.onnx.session import Session, plain_message
from batchline_workers.onnx.signature import read_signature
from batchline_workers.worker import Worker, WorkerOptions

# Each session holds its own copy of the weights. Sessions beyond the first must fit in this.
_MAX_COPIED_WEIGHT_BYTES = 512 << 20
# Text and sequence models take the first; image models may need room for their strides.
_SAMPLE_SIZES = (8, 64, 224)
_SAMPLE_SECONDS = 10


class OnnxWorker(Worker):
    suffixes = (".onnx",)

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        super().__init__(path, options)
        self._sessions: dict[int, Iterator[Session]] = {}
        self._canary: Tensors | None = None

    def load(self) -> ModelFacts:
        model = graph.read_model(self.path)
        details = graph.describe(model)
        unzipped = graph.unzip_maps(model)
        addition, twins = graph.fp32_twins(model)
        # Protobuf reads two messages in a row as their union.
        rewritten = model.SerializeToString() + addition.SerializeToString() if unzipped or twins else None

        thread_counts = self.options.thread_counts
        most_sessions = 1 + _MAX_COPIED_WEIGHT_BYTES // max(1, graph.weight_bytes(model))
        # Callers of one session share its threads, so lanes that each have several need one each.
        copies = min(self.options.lanes, most_sessions) if thread_counts[0] > 1 else 1
        thread_counts = thread_counts[-most_sessions:]
        for threads in thread_counts:
            self._sessions[threads] = cycle(
                [Session(self.path, rewritten, threads, twins) for _ in range(copies)]
            )

        session = next(self._sessions[thread_counts[-1]])
        signature = read_signature(model, session.native, twins.values())
        self._canary = _working_sample(session, signature)
        return ModelFacts(
            signature,
            batching_verdict(model, signature),
            platform="onnxruntime_onnx",
            concurrency=None,
            thread_counts=thread_counts,
            cost_follows_shape=cost_follows_shape(model),
            sample=self._canary,
            details=details,
        )

    def run(self, batch: Batch) -> Result:
        session = next(self._sessions[batch.threads])
        try:
            outputs = session.run(batch.inputs, batch.outputs)
        except BatchlineError:
            raise
        except Exception as error:
            # The runtime seldom says whose fault a failure is. If known inputs still run, it is this input's.
            if isinstance(error, InvalidArgument) or self._canary_runs(session, batch):
                raise InvalidInputError(f"the model refused the input: {plain_message(error)}") from None
            raise ModelError(f"the model failed: {plain_message(error)}") from None
        if self._canary is None:
            self._canary = batch.inputs
        return Result(outputs, "cpu")

    def close(self) -> None:
        self._sessions.clear()

    def _canary_runs(self, session: Session, batch: Batch) -> bool:
        return self._canary is not None and _runs(session, self._canary, batch.outputs)


def _working_sample(session: Session, signature: Signature) -> Tensors | None:
    # Made-up values may keep a loop in the graph going for ever.
    options = onnxruntime.RunOptions()
    deadline = threading.Timer(_SAMPLE_SECONDS, setattr, (options, "terminate", True))
    deadline.daemon = True
    deadline.start()
    try:
        samples = (sample_inputs(signature, size) for size in _SAMPLE_SIZES)
        outputs = list(signature.outputs_by_name)
        return next(
            (each for each in samples if each is not None and _runs(session, each, outputs, options)), None
        )
    finally:
        deadline.cancel()


def _runs(session: Session, inputs: Tensors, outputs: Sequence[str], options: object = None) -> bool:
    try:
        session.run(inputs, outputs, options)
    except Exception:
        return False
    return True
