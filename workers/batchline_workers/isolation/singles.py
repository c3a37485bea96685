"""Takes a batch apart into one for each request, and joins their results as if it had run whole."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from batchline_protos.datatypes import Tensors
from batchline_protos.errors import ModelError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.padding import filled


class Singles:
    """For a batch of several requests. Each keeps the padding that it had there, so their outputs line up."""

    def __init__(self, batch: Batch, facts: ModelFacts) -> None:
        self._batch = batch
        self._spans = list(pairwise(accumulate(batch.rows, initial=0)))
        self._total = len(next(iter(batch.inputs.values()), ()))
        declares_rows = any(spec.wire_shape[:1] != [-1] for spec in facts.signature.required_inputs)
        self._fixed_rows = self._total if facts.verdict.fixed_rows or declares_rows else None

    def __iter__(self) -> Iterator[Batch]:
        batch = self._batch
        for request, (start, stop) in zip(batch.requests, self._spans, strict=True):
            inputs = {name: tensor[start:stop] for name, tensor in batch.inputs.items()}
            if self._fixed_rows:
                inputs = filled(inputs, self._fixed_rows)
            yield Batch(inputs, batch.outputs, [request], [stop - start], batch.threads)

    def join(self, results: Sequence[Result]) -> Result:
        """Raises ModelError if the outputs don't line up, whereupon the scheduler runs smaller batches."""
        answers = {index: result for index, result in enumerate(results) if not result.errors}
        first = next(iter(answers.values()), Result({}))
        outputs = {
            name: np.zeros((self._total, *tensor.shape[1:]), tensor.dtype)
            for name, tensor in first.outputs.items()
        }
        for index, answer in answers.items():
            self._copy_rows(answer.outputs, outputs, *self._spans[index])
        return Result(
            outputs,
            ",".join(dict.fromkeys(answer.device for answer in answers.values())) or first.device,
            {index: result.errors[0] for index, result in enumerate(results) if result.errors},
            {index: answer.parameters[0] for index, answer in answers.items() if answer.parameters},
            replies={index: answer.replies[0] for index, answer in answers.items() if answer.replies},
        )

    def _copy_rows(self, own: Tensors, joined: Tensors, start: int, stop: int) -> None:
        rows = self._fixed_rows or stop - start
        expected = {name: (tensor.dtype, (rows, *tensor.shape[1:])) for name, tensor in joined.items()}
        if {name: (tensor.dtype, tensor.shape) for name, tensor in own.items()} != expected:
            raise ModelError("requests that were run again gave outputs that can't be joined")
        for name, tensor in own.items():
            joined[name][start:stop] = tensor[: stop - start]
