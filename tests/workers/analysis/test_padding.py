from functools import reduce

import numpy as np
import pytest

from batchline_protos.facts import Padding
from tests.workers.analysis.encoders import (
    HIDDEN,
    additive,
    attention,
    compared_past,
    coordinate_lookup_mask,
    flat_lookup_mask,
    mean_pooled,
    normalised,
    selected,
    text_inputs,
    triangular_past,
    unsqueezed_mask,
)
from tests.workers.analysis.graphs import (
    CULPRIT,
    END,
    FLOAT,
    Graph,
    batching_changes_nothing,
    padding_changes_nothing,
    verdict_of,
)

INPUT_AXES = {"ids": 1, "mask": 1}


def build(make):
    graph = Graph()
    return graph.model(make(graph, text_inputs(graph)))


def encoded(g, x):
    return attention(g, x, additive(g, unsqueezed_mask(g)))


def float_mask(g, axis):
    return g.Unsqueeze(g.Cast("mask", to=FLOAT), [axis])


def key_bias(g, bias):
    return g.Mul(g.Sub(1.0, g.Cast(unsqueezed_mask(g), to=FLOAT)), bias)


def divided(g, x, bias, *divisors):
    """Attention that scales its scores after it has masked them."""
    return attention(g, x, lambda scores: reduce(g.Div, divisors, g.Add(scores, key_bias(g, bias))), CULPRIT)


def einsum_attention(g, x, equation):
    scores = g.Add(g.Einsum(x, x, equation="bqd,bkd->bqk"), g.Squeeze(key_bias(g, -1e4), [1]))
    return g.Einsum(g.Softmax(scores), x, equation=equation, name=CULPRIT)


def einsum_pooled(g, *operands, equation):
    return g.Einsum(g.Cast("mask", to=FLOAT), *operands, equation=equation, name=CULPRIT)


def weighted(g, x, counted):
    """Pools with weights of `mask / sum(counted(mask))`."""
    mask = float_mask(g, 2)
    return g.ReduceSum(g.Mul(x, g.Div(mask, g.ReduceSum(counted(mask), [1]))), [1], name=CULPRIT)


# With the axis on which the output has the length, if any.
SAFE = {
    "additive": (encoded, 1),
    "two layers": (lambda g, x: encoded(g, encoded(g, x)), 1),
    "where": (lambda g, x: attention(g, x, selected(g, unsqueezed_mask(g))), 1),
    "flat lookup": (lambda g, x: attention(g, x, selected(g, flat_lookup_mask(g), -np.inf)), 1),
    "coordinate lookup": (lambda g, x: attention(g, x, additive(g, coordinate_lookup_mask(g))), 1),
    "causal and masked": (
        lambda g, x: attention(g, x, selected(g, g.And(compared_past(g), unsqueezed_mask(g)), -np.inf)),
        1,
    ),
    "causal, then pooled": (
        lambda g, x: mean_pooled(g, attention(g, x, additive(g, compared_past(g)))),
        None,
    ),
    "triangle, then pooled": (
        lambda g, x: mean_pooled(g, attention(g, x, selected(g, triangular_past(g)))),
        None,
    ),
    "running sum": (lambda g, x: encoded(g, g.CumSum(x, 1)), 1),
    "length last": (lambda g, x: g.Transpose(encoded(g, x), perm=[0, 2, 1]), 2),
    "mean": (lambda g, x: normalised(g, mean_pooled(g, encoded(g, x))), None),
    "sum as a product": (lambda g, x: g.MatMul(float_mask(g, 1), x), None),
    "einsum pooling": (lambda g, x: einsum_pooled(g, x, equation="bl,bld->bd"), None),
    "einsum pooling, mask last": (
        lambda g, x: g.Einsum(x, g.Cast("mask", to=FLOAT), equation="...ld,...l->...d"),
        None,
    ),
    "einsum attention": (lambda g, x: einsum_attention(g, x, "bqk,bkd->bqd"), 1),
    "scaled after masking": (lambda g, x: divided(g, x, -1e9, g.Sqrt(8.0)), 1),
    "bias in a Sum": (lambda g, x: attention(g, x, lambda scores: g.Sum(scores, key_bias(g, -1e4))), 1),
    "blanked tokens": (lambda g, x: g.Mul(x, float_mask(g, 2)), 1),
    "weights that sum to 1": (lambda g, x: weighted(g, x, g.Identity), None),
    "first position": (lambda g, x: g.Gather(encoded(g, x), 0, axis=1), None),
    "first position, sliced": (lambda g, x: g.Slice(encoded(g, x), [0], [1], [1]), None),
}

# Padding changes the answer of each of these.
WRONG = {
    "mask ignored": (lambda g, x: attention(g, x, name=CULPRIT), 1),
    "mask inverted": (lambda g, x: attention(g, x, selected(g, g.Not(unsqueezed_mask(g))), CULPRIT), 1),
    "mask too weak": (lambda g, x: attention(g, x, additive(g, unsqueezed_mask(g), -2.0), CULPRIT), 1),
    "mask scaled away": (
        lambda g, x: attention(
            g, x, lambda scores: g.Mul(additive(g, unsqueezed_mask(g))(scores), 1e-4), CULPRIT
        ),
        1,
    ),
    "queries masked": (
        lambda g, x: attention(
            g, x, selected(g, g.Transpose(unsqueezed_mask(g), perm=[0, 1, 3, 2])), CULPRIT
        ),
        1,
    ),
    "second layer unmasked": (lambda g, x: attention(g, encoded(g, x), name=CULPRIT), 1),
    "looks ahead": (lambda g, x: attention(g, x, selected(g, triangular_past(g, upper=1)), CULPRIT), 1),
    "a query left with no key": (
        lambda g, x: attention(g, x, selected(g, g.And(compared_past(g), unsqueezed_mask(g))), CULPRIT),
        1,
    ),
    "unmasked sum": (lambda g, x: g.ReduceSum(encoded(g, x), [1], name=CULPRIT), None),
    "sum that needs zeros in another input": (
        lambda g, x: g.Add(mean_pooled(g, x), g.ReduceSum(g.Cast("ids", to=FLOAT), [1], name=CULPRIT)),
        None,
    ),
    "mean over the length": (lambda g, x: g.ReduceMean(g.Mul(x, float_mask(g, 2)), [1], name=CULPRIT), None),
    "bias after the mask": (
        lambda g, x: g.ReduceSum(g.Add(g.Mul(x, float_mask(g, 2)), 1.0), [1], name=CULPRIT),
        None,
    ),
    "infinite padding": (
        lambda g, x: g.MatMul(float_mask(g, 1), g.Div(x, float_mask(g, 2)), name=CULPRIT),
        None,
    ),
    "einsum of two separate sums": (lambda g, x: einsum_pooled(g, x, equation="bl,bmd->bd"), None),
    "einsum with a second, unmasked sum": (
        lambda g, x: einsum_pooled(g, g.Einsum(x, x, equation="bld,bmd->blm"), equation="bl,blm->b"),
        None,
    ),
    "einsum over the queries": (lambda g, x: einsum_attention(g, x, "bqk,bqd->bkd"), 1),
    "mask divided away": (lambda g, x: divided(g, x, -1e4, 1e3, 4.0), 1),
    "deep mask divided away": (lambda g, x: divided(g, x, -1e9, 1e9), 1),
    "deep mask divided away in steps": (lambda g, x: divided(g, x, -1e9, 1e3, 1e3, 1e3), 1),
    "mask divided by a negative": (lambda g, x: divided(g, x, -1e9, -2.0), 1),
    "bias cancelled in a Sum": (
        lambda g, x: attention(g, x, lambda s: g.Sum(s, key_bias(g, -1e4), key_bias(g, 1e4)), CULPRIT),
        1,
    ),
    "blanked tokens over the length": (
        lambda g, x: g.Div(g.Mul(x, float_mask(g, 2)), g.Cast(g.size(x, 1), to=FLOAT), name=CULPRIT),
        1,
    ),
    "weights over a sum of zero": (
        lambda g, x: weighted(g, g.Abs(x), lambda mask: g.Mul(mask, 0.0)),
        None,
    ),
    "last position": (lambda g, x: g.Gather(encoded(g, x), -1, axis=1, name=CULPRIT), None),
    "last position, sliced": (lambda g, x: g.Slice(encoded(g, x), [-1], [END], [1], name=CULPRIT), None),
    "reversed sum": (lambda g, x: g.CumSum(encoded(g, x), 1, reverse=1, name=CULPRIT), 1),
    "length as a value": (lambda g, x: g.Div(encoded(g, x), g.Cast(g.size(x, 1), to=FLOAT), name=CULPRIT), 1),
    "convolution": (
        lambda g, x: g.Conv(
            g.Transpose(encoded(g, x), perm=[0, 2, 1]), g.weights(2, HIDDEN, 3), pads=[1, 1], name=CULPRIT
        ),
        2,
    ),
}


def padding_for(model, output_axis):
    return Padding(
        "mask", INPUT_AXES, {} if output_axis is None else {model.graph.output[0].name: output_axis}
    )


@pytest.mark.parametrize("case", SAFE)
def test_masked_lengths_are_padded(case):
    make, output_axis = SAFE[case]
    model = build(make)
    verdict = verdict_of(model)
    assert verdict.padding == padding_for(model, output_axis), verdict
    assert batching_changes_nothing(model)
    assert padding_changes_nothing(model, verdict.padding)


@pytest.mark.parametrize("case", WRONG)
def test_a_refusal_to_pad_names_the_node(case):
    make, output_axis = WRONG[case]
    model = build(make)
    verdict = verdict_of(model)
    assert verdict.independent, verdict.reason
    assert verdict.padding is None
    assert verdict.padding_reason.startswith(f"node '{CULPRIT}'")
    assert not padding_changes_nothing(model, padding_for(model, output_axis))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda g, x: x, "'mask' masks no attention"),
        (lambda g, x: attention(g, x, additive(g, compared_past(g))), "'mask' masks no attention"),
        (lambda g, x: g.Add(x, float_mask(g, 2)), "'mask' masks no attention"),
        (lambda g, x: [x, float_mask(g, 2)], "'mask' masks no attention"),
        (lambda g, x: g.Flatten(encoded(g, x)), "exactly one of its axes"),
        (lambda g, x: g.MatMul(x, g.Transpose(encoded(g, x), perm=[0, 2, 1])), "exactly one of its axes"),
        (lambda g, x: g.Gather(encoded(g, x), 1, axis=1), "picks among the positions"),
        (
            lambda g, x: [encoded(g, x), g.Relu(g.input("audio", ["batch", None]))],
            "more than one free length",
        ),
    ],
)
def test_other_reasons_not_to_pad(make, reason):
    verdict = verdict_of(build(make))
    assert verdict.independent
    assert verdict.padding is None
    assert reason in verdict.padding_reason


@pytest.mark.parametrize(
    ("length", "reason"), [(5, ""), ("length", "no input has the shape of a mask, [rows, length]")]
)
def test_a_model_without_a_mask_is_not_padded(length, reason):
    g = Graph()
    verdict = verdict_of(g.model(g.Relu(g.input("x", ["batch", length, 2]))))
    assert (verdict.padding, verdict.padding_reason) == (None, reason)
