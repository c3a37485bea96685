"""The probe vetoes a wrong verdict, and never approves."""

import numpy as np
import pytest

from batchline_batching.probe import probed
from batchline_protos.facts import ModelFacts, Padding, Verdict
from batchline_protos.messages import Result
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import Signature, TensorSpec

SIGNATURE = Signature(
    (TensorSpec("x", "FP32", ["rows", "length"]), TensorSpec("mask", "INT64", ["rows", "length"])),
    (TensorSpec("y", "FP32", None),),
)
CLAIM = Verdict(True, "claimed", padding=Padding("mask", {"x": 1, "mask": 1}, {}))


def probe(model, verdict=CLAIM):
    facts = ModelFacts(SIGNATURE, verdict, sample=sample_inputs(SIGNATURE))
    return probed(lambda batch: Result({"y": model(**batch.inputs).astype(np.float32)}), facts)


def masked_sum(x, mask):
    return ((x + 1) * mask).sum(axis=1)


def refuses_nan(x, mask):
    assert not np.isnan(x).any()
    return masked_sum(x, mask)


@pytest.mark.parametrize("model", [masked_sum, refuses_nan])
def test_a_true_verdict_stands(model):
    assert probe(model) == CLAIM


def test_a_refusal_stands_however_well_the_model_behaves():
    assert not probe(masked_sum, Verdict(False, "unknown operator")).independent


@pytest.mark.parametrize(
    ("model", "objection"),
    [
        (lambda x, mask: x - x.mean(axis=0), "changes in a batch"),
        (lambda x, mask: x + np.arange(len(x))[:, None], "changes in a batch"),
        (lambda x, mask: x / max(100, x.max()), "changes beside 30000"),
        (lambda x, mask: x + 0 * x.sum(), "changes beside nan"),
        (lambda x, mask: x.reshape(1, -1), "for 2 input rows"),
        (lambda x, mask: x.reshape(1, 8), "fail in a batch"),
    ],
)
def test_rows_that_mix_are_vetoed(model, objection):
    verdict = probe(model)
    assert not verdict.independent
    assert objection in verdict.reason


def test_padding_needs_a_probe_that_can_tell():
    assert probe(lambda x, mask: masked_sum(x, mask) * np.nan).padding is None
    assert probed(None, ModelFacts(SIGNATURE, CLAIM)).padding is None


def test_padding_that_shows_is_vetoed_and_batching_stays():
    verdict = probe(lambda x, mask: (x * mask).mean(axis=1))
    assert (verdict.independent, verdict.padding) == (True, None)
    assert "changes when padded" in verdict.padding_reason
