"""Turns a classifier's output into its best labels, with their scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from batchline_protos.datatypes import Array
from batchline_protos.errors import InvalidInputError, ModelError, shown
from batchline_protos.messages import Batch, Result
from batchline_protos.signature import TensorSpec
from batchline_workers.worker import Worker, WorkerOptions

Activation: TypeAlias = Literal["softmax", "sigmoid", "none"]

DEFAULT_TOP_K = 5
_SUM_TOLERANCE = 1e-3


class LabelsWriter(Worker):
    independent_rows = True
    outputs = (TensorSpec("label", "BYTES", (-1, -1)), TensorSpec("score", "FP32", (-1, -1)))

    def __init__(self, output: TensorSpec, labels: Sequence[str], activation: Activation | None) -> None:
        """A class without a label goes by its index. Without an activation, one logit gets a sigmoid, and
        several get a softmax unless they are probabilities already."""
        super().__init__(Path(), WorkerOptions())
        self.inputs = (TensorSpec(output.name, output.datatype, output.shape and output.wire_shape),)
        self._labels = np.array([(name or str(index)).encode() for index, name in enumerate(labels)], object)
        self._activation = activation

    def run(self, batch: Batch) -> Result:
        (values,) = batch.inputs.values()
        values = values.reshape(len(values), -1).astype(np.float32)
        if len(self._labels) not in (0, values.shape[1]):
            raise ModelError(f"the model gave {values.shape[1]} scores, but has {len(self._labels)} labels")
        # The requests of one batch have equal parameters.
        top_k = batch.requests[0].parameters.get("top_k", DEFAULT_TOP_K)
        if type(top_k) is not int or top_k < 1:
            raise InvalidInputError(f"parameter 'top_k': expected a whole number from 1, got {shown(top_k)}")
        best = np.argsort(-values, kind="stable")[:, :top_k]
        labels = self._labels[best] if len(self._labels) else best.astype(np.bytes_).astype(object)
        return Result({"label": labels, "score": np.take_along_axis(self._scores(values), best, axis=1)})

    @np.errstate(over="ignore", invalid="ignore")
    def _scores(self, values: Array) -> Array:
        if self._activation == "none":
            return values
        if self._activation == "sigmoid" or (self._activation is None and values.shape[1] == 1):
            return np.asarray(1 / (1 + np.exp(-values)))
        scores: Array = np.exp(values - values.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
        if self._activation is None:
            done = (values.min(axis=1) >= 0) & (abs(values.sum(axis=1) - 1) < _SUM_TOLERANCE)
            scores[done] = values[done]
        return scores
