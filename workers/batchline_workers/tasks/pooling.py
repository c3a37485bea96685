"""A vector for each token to one embedding for each text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from batchline_protos.datatypes import Array
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.signature import TensorSpec
from batchline_workers.tasks.tokens import MASK
from batchline_workers.worker import Worker, WorkerOptions

EMBEDDING = "embedding"


def _weighted_mean(vectors: Array, first: int) -> Array:
    mean: Array = np.average(vectors, axis=1, weights=np.arange(vectors.shape[1]) + first + 1)
    return mean


_MODES: Mapping[str, Callable[[Array, int], Array]] = {
    "cls": lambda vectors, _: vectors[:, 0],
    "max": lambda vectors, _: vectors.max(axis=1),
    "mean": lambda vectors, _: vectors.sum(axis=1) / vectors.shape[1],
    "mean_sqrt_len_tokens": lambda vectors, _: vectors.sum(axis=1) / vectors.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda vectors, _: vectors[:, -1],
}
"""Each takes [texts, tokens, width], and the position of the first of those tokens."""


@dataclass(frozen=True)
class Pooling:
    modes: Sequence[str]
    """By sentence-transformers' names. Their results are joined. Empty where the graph has pooled."""
    normalize: bool
    skipped: Mapping[object, int] = field(default_factory=dict)
    """The leading tokens that are left out, for each `prompt_name`, and for None."""
    width: int | None = None
    """How many leading values are kept. None is all."""


class PoolingWorker(Worker):
    independent_rows = True

    def __init__(self, vectors: TensorSpec, mask: TensorSpec | None, pooling: Pooling) -> None:
        """`mask` is needed only where texts are padded to a fixed length."""
        super().__init__(Path(), WorkerOptions())
        self._vectors = vectors.name
        self._pooling = pooling
        self.inputs = [replace(spec, shape=[-1, *spec.wire_shape[1:]]) for spec in (vectors, mask) if spec]
        width = vectors.wire_shape[-1] * max(1, len(pooling.modes))
        self.outputs = [TensorSpec(EMBEDDING, "FP32", [-1, -1 if pooling.width else max(width, -1)])]

    def load(self) -> ModelFacts:
        return replace(super().load(), cost_follows_shape=True)

    def run(self, batch: Batch) -> Result:
        vectors = batch.inputs[self._vectors].astype(np.float32, copy=False)
        if self._pooling.modes:
            skipped = self._pooling.skipped.get(batch.requests[0].parameters.get("prompt_name"), 0)
            if MASK in batch.inputs:
                rows = zip(vectors, batch.inputs[MASK], strict=True)
                vectors = np.concatenate([self._pooled(row[None, kept != 0], skipped) for row, kept in rows])
            else:
                vectors = self._pooled(vectors, skipped)
        if self._pooling.normalize:
            vectors = vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)[:, None]
        return Result({EMBEDDING: vectors[:, : self._pooling.width]})

    def _pooled(self, vectors: Array, skipped: int) -> Array:
        first = min(skipped, vectors.shape[1] - 1)
        parts = [_MODES[mode](vectors[:, first:], first) for mode in self._pooling.modes]
        return np.concatenate(parts, axis=1, dtype=np.float32)
