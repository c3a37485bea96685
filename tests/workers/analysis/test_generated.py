"""Whatever the analysis approves among random graphs must hold in ONNX Runtime."""

from collections import Counter

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tests.workers.analysis import encoders
from tests.workers.analysis.graphs import (
    END,
    FLOAT,
    Graph,
    batching_changes_nothing,
    padding_changes_nothing,
    random_inputs,
    runner,
    verdict_of,
)

REJECTIONS = (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.RuntimeException)
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
randoms = st.integers(0, 2**32).map(np.random.default_rng)
POOLINGS = [
    lambda g, x: x,
    encoders.mean_pooled,
    lambda g, x: g.ReduceSum(x, [1]),
    lambda g, x: g.Gather(x, 0, axis=1),
]


def pick(random, options):
    return options[random.integers(len(options))]


def random_operation(g, x, rank, random):
    """Keeps the rank, so that any operation can follow any other."""
    axis, other = (int(random.integers(-rank, rank)) for _ in range(2))
    order = random.permutation(rank).tolist()
    back = np.argsort(order).tolist()
    lone = [at for at in range(rank) if at != axis % rank]

    def merged(source):
        return g.Reshape(g.Softmax(g.Flatten(source, axis=axis), axis=other % 2), g.Shape(source))

    operations = [
        lambda: g.Tanh(x),
        lambda: g.Softmax(x, axis=axis),
        lambda: g.CumSum(x, axis, reverse=other % 2),
        lambda: g.Sub(x, getattr(g, pick(random, ["ReduceMean", "ReduceSum", "ReduceMax"]))(x, [axis])),
        lambda: g.Transpose(x, perm=order),
        lambda: g.Transpose(merged(g.Transpose(x, perm=order)), perm=back),
        lambda: merged(x),
        lambda: g.Reshape(g.Transpose(x, perm=order), g.Shape(x)),
        lambda: g.Reshape(x, g.Gather(g.Shape(x), order)),
        lambda: g.Reshape(x, random.permutation([-1, *random.integers(0, 4, rank - 1)])),
        lambda: g.Add(x, g.Transpose(x, perm=order)),
        lambda: g.Add(x, g.weights(*random.choice([1, 1, 3], rank))),
        lambda: g.Mul(x, g.Cast(g.size(x, axis), to=FLOAT)),
        lambda: g.Add(x, g.Cast(g.Unsqueeze(g.positions(x, axis), lone), to=FLOAT)),
        lambda: g.Add(x, g.Unsqueeze(g.Slice(g.weights(64), [0], g.size(x, other)), lone)),
        lambda: g.Gather(x, g.positions(x, other), axis=axis),
        lambda: g.Gather(x, [pick(random, [0, -1])], axis=axis),
        lambda: g.Slice(x, [pick(random, [0, -1])], pick(random, [[1], [END], g.size(x, other)]), [axis]),
        lambda: g.Concat(x, g.Neg(x), axis=axis),
        lambda: g.Tile(x, random.choice([1, 1, 2], rank)),
        lambda: g.Expand(g.ReduceMax(x, [axis]), g.Gather(g.Shape(x), order)),
        lambda: g.MatMul(g.Tanh(x), g.Transpose(x, perm=order)),
        lambda: g.Trilu(x, upper=other % 2),
    ]
    return pick(random, operations)()


def runs_alone(model, rows):
    try:
        runner(model)(random_inputs(model, rows))
    except REJECTIONS:
        return False
    return True


def test_an_approved_graph_answers_the_same_in_a_batch():
    approved = Counter()

    @settings(seeded, max_examples=700)
    @given(randoms, st.sampled_from(["batch", "batch", 2, 3]))
    def check(random, rows):
        g = Graph()
        shape = [rows, *(pick(random, [1, 2, 3, "length", None]) for _ in range(random.integers(1, 4)))]
        x = g.input("x", shape)
        for _ in range(random.integers(1, 5)):
            x = random_operation(g, x, len(shape), random)
        model = g.model(x)
        verdict = verdict_of(model)
        holds = verdict.independent and runs_alone(model, verdict.fixed_rows or 1)
        approved[holds] += 1
        assert not holds or batching_changes_nothing(model, verdict.fixed_rows)

    check()
    assert 0.15 < approved[True] / approved.total() < 0.85


def random_attention(g, x, random):
    masks = [encoders.unsqueezed_mask, encoders.flat_lookup_mask, encoders.coordinate_lookup_mask]
    keys = pick(random, masks)(g)
    past = pick(random, [encoders.compared_past, encoders.triangular_past])(g)
    others = [past, g.Not(past), g.Transpose(past), g.Not(keys), g.Transpose(keys, perm=[0, 1, 3, 2])]
    other = pick(random, others)
    visible = pick(random, [keys, keys, keys, other, g.And(keys, other), g.Or(keys, other)])
    form = pick(random, [encoders.additive, encoders.selected])
    return encoders.attention(g, x, form(g, visible, pick(random, [-1.0, -1e4, encoders.LOWEST, -np.inf])))


def test_an_approved_graph_answers_the_same_when_padded():
    approved = Counter()

    @settings(seeded, max_examples=400)
    @given(randoms)
    def check(random):
        g = Graph()
        x = encoders.text_inputs(g)
        if random.random() < 0.7:
            x = random_attention(g, x, random)
        if random.random() < 0.5:
            x = g.Mul(x, g.Unsqueeze(g.Cast("mask", to=FLOAT), [2]))
        if random.random() < 0.5:
            x = random_operation(g, x, 3, random)
        model = g.model(pick(random, POOLINGS)(g, x))
        padding = verdict_of(model).padding
        holds = padding is not None and runs_alone(model, 1)
        approved[holds] += 1
        assert not holds or padding_changes_nothing(model, padding)

    check()
    assert 0.1 < approved[True] / approved.total() < 0.85
