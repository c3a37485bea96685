"""A chain of matrix products, as an ONNX model and as NumPy computes it."""

from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from batchline_protos.datatypes import Array

_CHECKED_ROWS = 32
_STEP = np.float32(1 / 32)
"""Of quantized values, which then span four standard deviations either way."""
_ZERO_POINT = 128


class Matmul:
    """Several products in a row, so that copying to and from a device is not all that is timed."""

    def __init__(self, datatype: Literal["FP32", "INT8"], rows: int, width: int, depth: int) -> None:
        self.operations = 2 * rows * width * width * depth
        self._quantized = datatype == "INT8"
        # Half precision is allowed, and a quantized value that rounds the other way moves those after it.
        self.tolerance = 5e-2 if self._quantized else 2e-2
        rng = np.random.default_rng(0)
        self.input = rng.standard_normal((rows, width), np.float32)
        self._weights = [rng.integers(-63, 64, (width, width), np.int8) for _ in range(depth)]
        # Keeps the values' spread the same from one product to the next.
        self._weight_step = np.float32(1 / (self._weights[0].std() * width**0.5))

    def model(self) -> bytes:
        constants = {
            "step": _STEP,
            "zero": np.uint8(_ZERO_POINT),
            "weight_step": self._weight_step,
            "weight_zero": np.int8(0),
        }
        tensors: dict[str, Array] = {name: np.array(value) for name, value in constants.items()}
        tensors = tensors if self._quantized else {}
        nodes: list[onnx.NodeProto] = []

        def add(op: str, *inputs: str) -> str:
            name = f"{op}_{len(nodes)}"
            nodes.append(helper.make_node(op, inputs, [name], name))
            return name

        def rounded(value: str) -> str:
            if not self._quantized:
                return value
            return add("DequantizeLinear", add("QuantizeLinear", value, "step", "zero"), "step", "zero")

        value = rounded("x")
        for index, weights in enumerate(self._weights):
            name = f"w{index}"
            tensors[name] = weights if self._quantized else weights * self._weight_step
            if self._quantized:
                name = add("DequantizeLinear", name, "weight_step", "weight_zero")
            value = rounded(add("MatMul", value, name))
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, self.input.shape)
            for name in ("x", value)
        )
        initializers = [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()]
        graph = helper.make_graph(nodes, "matmul", [x], [y], initializers)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return model.SerializeToString()

    def error(self, output: Array) -> float:
        """Against NumPy in double precision, on rows spread through the matrix."""
        rows = np.linspace(0, len(self.input) - 1, _CHECKED_ROWS, dtype=int)
        expected = self._rounded(self.input[rows].astype(np.float64))
        for weights in self._weights:
            expected = self._rounded(expected @ (weights * self._weight_step))
        return float(np.abs(output[rows] - expected).max() / np.abs(expected).max())

    def _rounded(self, values: Array) -> Array:
        if not self._quantized:
            return values
        steps: Array = np.clip(np.rint(values / _STEP), -_ZERO_POINT, _ZERO_POINT - 1)
        return steps * _STEP
