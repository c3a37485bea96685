"""The ONNX graphs under test. Generated weights are seeded, so every machine gets the same models."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

FEATURES = 64
IMAGE_SHAPE = (3, 224, 224)
EMBEDDING_WIDTH = 384


class Builder:
    """Collects nodes and weights. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def dense(self, value: str, width_in: int, width_out: int) -> str:
        return self.node("Gemm", value, *self._weight_and_bias(width_out, width_in), transB=1)

    def convolve(self, value: str, channels_in: int, channels_out: int, size: int, stride: int = 1) -> str:
        weights = self._weight_and_bias(channels_out, channels_in, size, size)
        return self.node("Conv", value, *weights, strides=[stride] * 2, pads=[size // 2] * 4)

    def average_channels(self, value: str) -> str:
        return self.node("Flatten", self.node("GlobalAveragePool", value))

    def output(self, width: int) -> onnx.ValueInfoProto:
        """Makes the last value the output `y`."""
        self.nodes[-1].output[0] = "y"
        return _rows("y", [width])

    def model(self, row_shape: Sequence[int], width_out: int) -> onnx.ModelProto:
        output = self.output(width_out)
        graph = helper.make_graph(self.nodes, "benchmark", [_rows("x", row_shape)], [output], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _weight_and_bias(self, *shape: int) -> list[str]:
        # Scaled by fan-in, so that activations neither vanish nor overflow.
        scale = np.prod(shape[1:]) ** -0.5
        for size in (shape, shape[:1]):
            values = self._random.normal(0, scale, size).astype(np.float32)
            self._weights.append(numpy_helper.from_array(values, f"weight_{len(self._weights)}"))
        return [weight.name for weight in self._weights[-2:]]


def _rows(name: str, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch_size", *row_shape])


def mlp() -> onnx.ModelProto:
    """Takes microseconds, so it measures the server."""
    graph, value = Builder(), "x"
    for width_in, width_out in pairwise((FEATURES, 128, 128)):
        value = graph.node("Relu", graph.dense(value, width_in, width_out))
    graph.dense(value, 128, 10)
    return graph.model([FEATURES], 10)


def pool() -> onnx.ModelProto:
    """Does almost nothing to a large input, so it measures moving and decoding it."""
    graph = Builder()
    graph.average_channels("x")
    return graph.model(IMAGE_SHAPE, IMAGE_SHAPE[0])


def tile() -> onnx.ModelProto:
    """Repeats a small input to the size of an image, so it measures encoding and moving a reply."""
    graph, width = Builder(), math.prod(IMAGE_SHAPE)
    graph.node("Tile", "x", graph.node("Constant", value_ints=[1, width // FEATURES]))
    return graph.model([FEATURES], width)


def resnet() -> onnx.ModelProto:
    """ResNet-18 as exporters write it, with batch normalization folded into the convolutions."""
    graph = Builder()
    value = graph.node("Relu", graph.convolve("x", IMAGE_SHAPE[0], 64, size=7, stride=2))
    value = graph.node("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels_in, channels in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride = channels // channels_in
        branch = graph.node("Relu", graph.convolve(value, channels_in, channels, size=3, stride=stride))
        branch = graph.convolve(branch, channels, channels, size=3)
        if stride > 1:
            value = graph.convolve(value, channels_in, channels, size=1, stride=stride)
        value = graph.node("Relu", graph.node("Add", branch, value))
    graph.dense(graph.average_channels(value), 512, 1000)
    return graph.model(IMAGE_SHAPE, 1000)


def minilm() -> onnx.ModelProto:
    """MiniLM with masked mean pooling appended, so that a reply has one size whatever the text's length."""
    model, pooling = _published_minilm("model.onnx"), Builder()
    # The file uses opset 11, where axes are attributes.
    mask = pooling.node("Unsqueeze", pooling.node("Cast", "attention_mask", to=TensorProto.FLOAT), axes=[2])
    total = pooling.node("ReduceSum", pooling.node("Mul", "last_hidden_state", mask), axes=[1], keepdims=0)
    pooling.node("Div", total, pooling.node("ReduceSum", mask, axes=[1], keepdims=0))
    model.graph.output[0].CopyFrom(pooling.output(EMBEDDING_WIDTH))
    model.graph.node.extend(pooling.nodes)
    return model


def bag_of_words() -> onnx.ModelProto:
    """Takes MiniLM's inputs, and sums the embeddings of the tokens that the mask keeps."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    bag (int64[rows, length] input_ids, int64[rows, length] attention_mask,
         int64[rows, length] token_type_ids)
        => (float[rows, 16] y) <int64[1] positions = {1}, int64[1] last = {2}> {
        words = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        kept = Mul(words, column)
        y = ReduceSum<keepdims = 0>(kept, positions)
    }""")
    table = np.random.default_rng(0).standard_normal((30_000, 16), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return model


def quantized_minilm() -> onnx.ModelProto:
    """As published. It takes its scales from the whole batch, so batching would change its answers."""
    return _published_minilm("model_quantized.onnx")


def _published_minilm(filename: str) -> onnx.ModelProto:
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{filename}"))
