"""What the tests of lowering start from, and what they assert."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.onnx.analysis import batching_verdict, cost_follows_shape
from batchline_workers.xmodel.graph import INPUT_TYPES
from batchline_workers.xmodel.lowering import (
    is_built_in,
    lower,
)
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.reference import random_bytes, run

IMAGE = random_bytes(3, 7, 9, 16)


def computed(graph):
    """The ops to lower. Custom operators' results become inputs."""
    return [op for op in graph.ops if is_built_in(op) and op.type not in INPUT_TYPES]


def assert_batchable(graph, ops, *, integer=True):
    model, inputs = lower(graph, ops, integer=integer), graph.boundary(ops)[0]
    specs = [TensorSpec(op.output.name, op.output.datatype, ["rows", *op.output.shape[1:]]) for op in inputs]
    verdict = batching_verdict(model, Signature(tuple(specs), ()))
    assert verdict.independent, verdict.reason
    assert cost_follows_shape(model)


def check(model, expected, tolerance=0, **inputs):
    """Asserts that both paths give the model's one output, and that its rows may be batched."""
    with TemporaryDirectory() as folder:
        graph = model.read(Path(folder))
    for integer in (True, False):
        (output,) = run(graph, inputs, integer=integer).values()
        assert output.dtype == (np.int8 if expected.dtype == np.int8 else np.float32)
        assert output.shape == expected.shape
        np.testing.assert_allclose(output, expected, rtol=0, atol=tolerance)
        assert_batchable(graph, computed(graph), integer=integer)


def start(image=IMAGE, fix_point=0, **options):
    model = Builder(**options)
    return model, model.input("x", (1, *image.shape[1:]), fix_point)


def layer(model, source, weights, bias=None, *, shift, **attributes):
    """A convolution that divides by 2 ** shift. Its bias is in units of the sums, unless told otherwise."""
    attributes = {"bias_fix_point": shift, "fix_point": source.fix_point} | attributes
    attributes["bias_fix_point"] += source.fix_point
    return model.conv(source, weights, bias, weights_fix_point=shift, **attributes)


def rectified(model, source):
    """max(source, 0), by way of a convolution, whose result is held as bytes where it can be."""
    channels = source.shape[3]
    return layer(model, source, 2 * np.eye(channels).reshape(-1, 1, 1, channels), shift=1, nonlinear="RELU")
