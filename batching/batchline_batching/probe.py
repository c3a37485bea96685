"""Tries the verdict on the device that will serve. A probe is evidence, not proof: it can only veto."""

from dataclasses import replace

import numpy as np

from batchline_batching.assembly import Assembler, MismatchError, Run
from batchline_protos.datatypes import DATATYPES, FLOATS, Array, Tensors
from batchline_protos.facts import ModelFacts, Padding, Verdict
from batchline_protos.messages import Reply, Request
from batchline_protos.padding import all_finite
from batchline_protos.samples import random_tensor

_UNTRIED = "made-up inputs get no finite answer, so padding can't be tried"


def probed(run: Run, facts: ModelFacts) -> Verdict:
    verdict = facts.verdict
    if not verdict.independent:
        return verdict
    probe = _Probe(run, facts, facts.sample) if facts.sample else None
    # A batch of one has no neighbours.
    if probe and verdict.fixed_rows != 1 and (objection := probe.against_rows()):
        return Verdict(False, f"a probe at load showed that {objection}")
    if verdict.padding and (objection := probe.against_padding(verdict.padding) if probe else _UNTRIED):
        return replace(verdict, padding=None, padding_reason=f"a probe at load showed that {objection}")
    return verdict


class _Probe:
    """Each `against_` method returns its objection, or None."""

    def __init__(self, run: Run, facts: ModelFacts, sample: Tensors) -> None:
        self._assembler = Assembler(run, facts)
        self._facts = facts
        self._sample = sample
        self._rng = np.random.default_rng(0)

    def against_rows(self) -> str | None:
        # The neighbours must differ: copies of one row hide most kinds of mixing.
        rows = [self._random_row(), self._random_row()]
        alone = self._alone(rows)
        if isinstance(alone, str) or alone is None:
            return alone
        if objection := self._compare(rows[::-1], alone[::-1], "in a batch"):
            return objection
        floats = [name for name, tensor in rows[1].items() if DATATYPES[tensor.dtype] in FLOATS]
        for extreme in (3e4, np.nan) if floats else ():
            neighbour = rows[1] | {name: np.full_like(rows[1][name], extreme) for name in floats}
            # A model may refuse such a row. That is safe, as the batch is then taken apart.
            if objection := self._compare([rows[0], neighbour], alone, f"beside {extreme:g}", compared=1):
                return objection
        return None

    def against_padding(self, padding: Padding) -> str | None:
        longest = self._sample[padding.mask].shape[1]
        rows = [self._random_row(padding, length) for length in (2, longest // 2 + 1, longest)]
        for row in rows:
            row[padding.mask].fill(1)
        rows[1][padding.mask].flat[[0, -1]] = 0
        alone = self._alone(rows)
        if isinstance(alone, str):
            return alone
        if alone is None or not all(map(all_finite, alone)):
            return _UNTRIED
        return self._compare(rows, alone, "when padded")

    def _random_row(self, padding: Padding | None = None, length: int = 0) -> Tensors:
        row = {}
        for name, tensor in self._sample.items():
            shape = [1, *tensor.shape[1:]]
            if padding and name in padding.input_axes:
                shape[padding.input_axes[name]] = length
            row[name] = random_tensor(self._facts.signature.inputs_by_name[name], tuple(shape), self._rng)
        return row

    def _run(self, rows: list[Tensors]) -> list[Tensors]:
        step = self._facts.verdict.fixed_rows or len(rows)
        answers = []
        for start in range(0, len(rows), step):
            requests = [Request(row) for row in rows[start : start + step]]
            for outcome in self._assembler.run_rows(
                requests, [1] * len(requests), self._facts.thread_counts[0]
            ):
                if not isinstance(outcome, Reply):
                    raise outcome
                answers.append(outcome.outputs)
        return answers

    def _alone(self, rows: list[Tensors]) -> list[Tensors] | str | None:
        """Each row's own answer; or an objection; or None where the model refuses made-up rows."""
        try:
            return [self._run([row])[0] for row in rows]
        except MismatchError as mismatch:
            return str(mismatch)
        except Exception:
            return None

    def _compare(
        self, rows: list[Tensors], alone: list[Tensors], circumstance: str, compared: int | None = None
    ) -> str | None:
        """Runs the rows together. With `compared`, the rows after that many are allowed to fail the batch."""
        try:
            together = self._run(rows)
        except MismatchError as mismatch:
            return str(mismatch)
        except Exception as error:
            return None if compared else f"rows that run alone fail {circumstance}: {error}"
        for expected, actual in zip(alone[:compared], together, strict=False):
            for name in expected:
                if name not in actual or not _agree(
                    expected[name], actual[name], [each[name] for each in alone], self._facts.tolerance
                ):
                    return f"output {name!r} changes {circumstance}"
        return None


def _agree(expected: Array, actual: Array, typical: list[Array], tolerance: float) -> bool:
    if expected.shape != actual.shape:
        return False
    if DATATYPES[expected.dtype] not in FLOATS:
        return bool((expected == actual).all())
    magnitudes = np.abs(np.concatenate([tensor.ravel() for tensor in typical]).astype(np.float64))
    scale = magnitudes[np.isfinite(magnitudes)].max(initial=0)
    # A half-precision output can't be nearer than its own last digit.
    tolerance = max(tolerance, float(np.spacing(np.ones((), expected.dtype))))
    return np.allclose(
        actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance * scale, equal_nan=True
    )
