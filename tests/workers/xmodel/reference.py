"""A DPU's arithmetic in plain NumPy, and a way to run what is to be compared with it."""

import numpy as np
import onnxruntime

from batchline_workers.xmodel.graph import INPUT_TYPES
from batchline_workers.xmodel.lowering import lower


def run(graph, inputs, ops=None, *, integer=True):
    """Lowers `ops`, or else the whole graph, and returns its outputs by name."""
    ops = ops or [op for op in graph.ops if op.type not in INPUT_TYPES]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(lower(graph, ops, integer=integer).SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def random_bytes(*shape, limit=128, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-limit, limit, shape).astype(np.int8)


def random_inputs(graph, ops, rows=1):
    """For the boundary of `ops`. The values depend on the shapes alone."""
    return {
        op.output.name: random_bytes(rows, *op.output.shape[1:]).astype(
            np.int8 if op.output.datatype == "INT8" else np.float32
        )
        for op in graph.boundary(ops)[0]
    }


def dpu_round(values):
    return np.clip(np.floor(np.asarray(values, np.float64) + 0.5), -128, 127).astype(np.int8)


def windows(image, kernel, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), fill=0):
    """As [row, y, x, kernel y, kernel x, channel]. The arguments are in an xmodel's order."""
    left, right, top, bottom = pad
    padded = np.pad(
        image.astype(np.int64), [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=fill
    )
    spans = [(kernel[at] - 1) * dilation[at] + 1 for at in (1, 0)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    return np.moveaxis(every[:, :: stride[1], :: stride[0], :, :: dilation[1], :: dilation[0]], 3, -1)


def sums(image, weights, *, depthwise=False, **window):
    patches = windows(image, weights.shape[2:0:-1], **window)
    return np.einsum(
        "nyxhwc,ohwc->nyxc" if depthwise else "nyxhwi,ohwi->nyxo", patches, weights.astype(np.int64)
    )


def transposed_sums(image, weights, stride, pad):
    rows, height, width, channels = image.shape
    spread = np.zeros((rows, (height - 1) * stride[1] + 1, (width - 1) * stride[0] + 1, channels), np.int64)
    spread[:, :: stride[1], :: stride[0]] = image
    sides = np.repeat(weights.shape[2:0:-1], 2)
    return sums(spread, weights, pad=sides - 1 - pad)


def leaky(values, slope=26 / 256):
    return np.where(values < 0, values * slope, values)


def hard_sigmoid(values, fix_point, shift):
    return dpu_round(np.maximum(0, 2731 * (values.astype(np.int64) + 3 * 2**fix_point)) / 2**shift)
