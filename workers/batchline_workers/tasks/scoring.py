"""A cross-encoder's one logit for each pair, as its score."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.signature import TensorSpec
from batchline_workers.worker import Worker, WorkerOptions


class ScoreWorker(Worker):
    outputs = (TensorSpec("score", "FP32", [-1]),)
    independent_rows = True

    def __init__(self, logits: TensorSpec, *, sigmoid: bool) -> None:
        super().__init__(Path(), WorkerOptions())
        self.inputs = [replace(logits, shape=[-1, *logits.wire_shape[1:]])]
        self._sigmoid = sigmoid

    def load(self) -> ModelFacts:
        return replace(super().load(), cost_follows_shape=True)

    def run(self, batch: Batch) -> Result:
        (logits,) = batch.inputs.values()
        scores = logits.astype(np.float32).reshape(len(logits))
        return Result({"score": np.exp(-np.logaddexp(0, -scores)) if self._sigmoid else scores})
