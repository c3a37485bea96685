"""Padding, where a mask alone would not be enough."""

import numpy as np
import pytest

from batchline_batching.assembly import Assembler
from batchline_protos.facts import ModelFacts, Padding, Verdict
from batchline_protos.messages import Request, Result
from batchline_protos.signature import Signature, TensorSpec

FACTS = ModelFacts(
    Signature((), (TensorSpec("y", "FP64", [-1]),)),
    Verdict(True, "", padding=Padding("mask", {"x": 2, "mask": 1}, {})),
)


@pytest.mark.parametrize(
    ("feature", "runs"),
    [
        (lambda x: 1 / x, 1),
        (lambda x: 1 / (x.cumsum(axis=2) - 9), 2),
    ],
    ids=["infinite at zero", "infinite at one padded position"],
)
def test_infinity_in_the_padding_reaches_no_answer(feature, runs):
    batches = []

    @np.errstate(all="ignore")
    def run(batch):
        batches.append(batch)
        return Result({"y": (feature(batch.inputs["x"])[:, 0] * batch.inputs["mask"]).sum(axis=1)})

    assembler = Assembler(run, FACTS)
    requests = [
        Request({"x": np.array([[x]], float), "mask": np.array([mask])})
        for x, mask in [([1, 4], [0, 1]), ([5, 5, 5], [1, 1, 1])]
    ]
    together = assembler.run_rows(requests, [1, 1], 1)

    assert batches[0].inputs["x"][0].tolist() == [[1, 4, 4]]
    assert len(batches) == runs
    assert [reply["y"] for reply in together] == [assembler.run_alone(each, 1)["y"] for each in requests]
