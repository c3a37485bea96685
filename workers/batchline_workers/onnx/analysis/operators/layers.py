"""Convolutions, pooling, resizing and recurrent layers: only their batch axis is left alone."""

from batchline_workers.onnx.analysis.dims import Dim, Shape, common_size, opaque
from batchline_workers.onnx.analysis.nodes import Node
from batchline_workers.onnx.analysis.operators.registry import rule
from batchline_workers.onnx.analysis.tensors import Tensor, keeping, whole


def per_row(node: Node, row_shape: Shape) -> Tensor:
    """The result of a layer that maps each row of its first input to `row_shape`, given its other inputs."""
    data = node.input(0)
    return Tensor((data.shape[0], *row_shape), [keeping(data, {0: 0}), *whole(*node.inputs[1:])])


def _unknown_size(node: Node, axis: int, *sources: object) -> Dim:
    return opaque("layer", list(node.proto.output), axis, *sources)


def _window_counts(node: Node, kernel: Shape) -> Shape:
    spatial = node.input(0).shape[2:]
    ones = [1] * len(spatial)
    strides, dilations = node.attribute("strides", ones), node.attribute("dilations", ones)
    pads, auto_pad = node.attribute("pads", [0, 0] * len(spatial)), node.attribute("auto_pad", b"NOTSET")
    counts = []
    for axis, (dim, width, stride, dilation) in enumerate(
        zip(spatial, kernel, strides, dilations, strict=True)
    ):
        if not isinstance(dim, int) or not isinstance(width, int):
            counts.append(_unknown_size(node, axis, dim, width))
        elif auto_pad.startswith(b"SAME"):
            counts.append(-(-dim // stride) if dilation == 1 else _unknown_size(node, axis))
        else:
            before, after = (0, 0) if auto_pad == b"VALID" else pads[axis :: len(spatial)]
            travel = dim + before + after - (width - 1) * dilation - 1
            count = (-(-travel // stride) if node.attribute("ceil_mode") else travel // stride) + 1
            # Opsets disagree on a last window that starts in the padding.
            disputed = travel < 0 or (node.attribute("ceil_mode") and (count - 1) * stride >= dim + before)
            counts.append(_unknown_size(node, axis) if disputed else count)
    return tuple(counts)


@rule("Conv ConvInteger QLinearConv", verb="convolves along")
@rule("FusedConv", domain="com.microsoft", verb="convolves along")
def convolution(node: Node) -> Tensor:
    weights = node.input(3 if node.operator == "QLinearConv" else 1)
    if node.proto.op_type == "FusedConv" and node.optional(3) is not None:
        raise node.refusal("adds a residual, which the analysis doesn't follow")
    return per_row(node, (weights.shape[0], *_window_counts(node, weights.shape[2:])))


@rule("ConvTranspose", verb="convolves along")
def transposed_convolution(node: Node) -> Tensor:
    data, weights = node.input(0), node.input(1)
    spatial = [
        _unknown_size(node, axis, data.shape[axis], weights.shape[axis]) for axis in range(2, data.rank)
    ]
    return per_row(node, (weights.shape[1] * node.attribute("group", 1), *spatial))


def _channels(node: Node) -> Dim:
    if node.attribute("channels_last"):
        raise node.refusal("has its channels last, which the analysis doesn't follow")
    return node.input(0).shape[1]


@rule("AveragePool LpPool MaxPool", verb="pools over")
@rule("QLinearAveragePool", domain="com.microsoft", verb="pools over")
def pool(node: Node) -> Tensor:
    if any(node.proto.output[1:]):
        raise node.refusal("gives indices that count from the start of the batch")
    return per_row(node, (_channels(node), *_window_counts(node, node.attribute("kernel_shape"))))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool", verb="pools over")
@rule("QLinearGlobalAveragePool", domain="com.microsoft", verb="pools over")
def global_pool(node: Node) -> Tensor:
    return per_row(node, (_channels(node), *[1] * (node.input(0).rank - 2)))


@rule("DepthToSpace SpaceToDepth")
def shuffle_pixels(node: Node) -> Tensor:
    sizes = node.input(0).shape[1:]
    return per_row(node, tuple(_unknown_size(node, axis, size) for axis, size in enumerate(sizes)))


@rule("Resize Upsample", verb="interpolates between")
def resize(node: Node) -> Tensor:
    data = node.input(0)
    # With fewer than four axes, interpolation reads the neighbouring row too, if only with a weight of 0.
    if (
        data.rank < 4
        or node.attribute("axes")
        or node.attribute("coordinate_transformation_mode", b"").startswith(b"tf_")
        or node.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        raise node.refusal("resizes in a way that is not known to leave the first axis alone")
    shape = node.sizes(3, "sizes") or [
        dim if scale == 1 else _scaled(node, axis, dim, scale)
        for axis, (dim, scale) in enumerate(
            zip(data.shape, node.sizes(2 if node.opset > 10 else 1, "scales"), strict=True)
        )
    ]
    return Tensor(tuple(shape), [keeping(data, {0: 0} if shape[0] == data.shape[0] else {})])


def _scaled(node: Node, axis: int, dim: Dim, scale: object) -> Dim:
    if isinstance(dim, int) and isinstance(scale, float) and scale.is_integer() and scale > 1:
        return dim * int(scale)
    return _unknown_size(node, axis, dim, scale)


@rule("GRU LSTM RNN", verb="runs a recurrence along")
def recurrent(node: Node) -> list[Tensor]:
    if node.attribute("layout"):
        raise node.refusal("has its batch first, which the analysis doesn't follow")
    data, recurrence = node.input(0), node.input(2)
    directions, _, hidden = recurrence.shape
    # By input: the sequence, its lengths, and the initial hidden and cell states.
    batch_axes = {0: 1, 4: 0, 5: 1, 6: 1}
    batched = [(tensor, axis) for at, axis in batch_axes.items() if (tensor := node.optional(at)) is not None]
    weights = whole(*(tensor for at, tensor in enumerate(node.inputs) if at not in batch_axes))
    state = (directions, common_size(tensor.shape[axis] for tensor, axis in batched), hidden)
    return [
        Tensor(shape, [*(keeping(tensor, {axis: len(shape) - 2}) for tensor, axis in batched), *weights])
        for shape in ((data.shape[0], *state), state, state)
    ]
