import numpy as np
import pytest
from onnx import helper

from tests import graphs


@pytest.fixture
def network():
    """Its convolution and product get fused, renamed and repacked, and QNN leaves `odd` to the CPU."""
    rng = np.random.default_rng(0)
    shapes = {"kernel": (16, 16, 3, 3), "matrix": (576, 10), "bias": (10,)}
    weights = {name: rng.random(shape, np.float32) / 100 for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["a"], "conv"),
        helper.make_node("Relu", ["a"], ['b "quoted" \\'], "relu"),
        helper.make_node("Sinh", ['b "quoted" \\'], ["c"], "odd"),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("MatMul", ["d", "matrix"], ["e"], 'dense, "first"\x1b[2J'),
        helper.make_node("Add", ["e", "bias"], ["y"], "add"),
    ]
    x = helper.make_tensor_value_info("x", 1, ["rows", 16, 8, 8])
    y = helper.make_tensor_value_info("y", 1, ["rows", 10])
    return graphs.build("network", nodes, [x], [y], weights)
