"""Constants: where each family keeps them, and what is refused."""

import numpy as np
import pytest

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.lowering import static_value
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.reference import dpu_round, random_bytes, run


def target(name, top_bytes):
    return {"dpu_name": name, "dpu_fingerprint": top_bytes << 48}


AHX8H = target("DPUCAHX8H_ISA2", 0x0202)
VDX8G = target("DPUCVDX8G_ISA3_C32B6", 0x0603)
VDX8H = target("DPUCVDX8H_ISA1_F2W2_8PE", 0x0501)
V2DX8G = target("DPUCV2DX8G_ISA1_C20B14", 0x0901)


class Layer:
    """A model of one convolution, whose parts may be edited before it is read."""

    def __init__(self, shape=(4, 1, 1, 3), dpu=None, *, then_tile=False, **conv):
        self.model = Builder()
        self.image = random_bytes(1, *shape[1:])
        source = self.model.input("x", self.image.shape, fix_point=0)
        biases = shape[3] if "op_type" in conv else shape[0]
        with self.model.dpu(**dpu or {}) as section:
            conv = {"fix_point": 0, "name": "y"} | conv
            result = self.model.conv(source, random_bytes(*shape), random_bytes(biases), **conv)
            if then_tile:
                self.model.op("tile-fix", result, (1, 2, 2, 1), 0, reverse=True, stride=2)
        self.blobs = section.attributes["reg_id_to_parameter_value"]
        (self.weights,), (self.bias,) = result.arguments["weights"], result.arguments["bias"]

    def value(self, node, folder):
        graph = self.model.read(folder)
        return static_value(graph, next(op for op in graph.ops if op.output.name == node.name))

    def run(self, folder):
        return run(self.model.read(folder), {"x": self.image})["y"]


def marked(size, offset):
    return bytes(offset) + b"\x07" + bytes(size - offset - 1)


@pytest.mark.parametrize(
    ("dpu", "shape", "conv", "element", "register", "offset"),
    [
        ({}, (4, 2, 3, 5), {}, (2, 1, 0, 4), 0, 79),
        (AHX8H, (32, 1, 2, 3), {}, (17, 0, 1, 2), 0, 59),
        (AHX8H, (32, 1, 2, 3), {}, (25, 0, 1, 2), 1, 59),
        (VDX8G, (42, 1, 1, 18), {}, (17, 0, 0, 17), 0, 209),
        (VDX8G, (42, 1, 1, 18), {}, (38, 0, 0, 3), 0, 1187),
        (VDX8G, (4, 2, 3, 3), {}, (1, 1, 2, 1), 0, 337),
        (VDX8G, (4, 2, 3, 3), {"channel_augmentation": 1}, (1, 1, 2, 1), 0, 87),
        (V2DX8G, (64, 1, 2, 64), {}, (57, 0, 1, 19), 0, 5753),
        (VDX8H, (64, 1, 1, 128), {}, (23, 0, 0, 93), 0, 5099),
    ],
)
def test_weights_are_found_where_the_family_keeps_them(tmp_path, dpu, shape, conv, element, register, offset):
    layer = Layer(shape, dpu, **conv)
    layer.weights.tensor_attributes["ddr_addr"] = 100
    layer.blobs.update({"REG_0": bytes(1 << 15), "REG_1": bytes(1 << 15)})
    layer.blobs[f"REG_{register}"] = marked(1 << 15, 100 + offset)
    assert np.argwhere(layer.value(layer.weights, tmp_path)).tolist() == [list(element)]


@pytest.mark.parametrize(("dpu", "offset"), [({}, 43), (AHX8H, 43), (VDX8G, 43), (V2DX8G, 419), (VDX8H, 51)])
def test_biases_are_found_where_the_family_keeps_them(tmp_path, dpu, offset):
    layer = Layer((64, 1, 1, 1), dpu)
    layer.bias.tensor_attributes["ddr_addr"] = 0
    layer.blobs["REG_0"] = marked(1024, offset)
    assert np.flatnonzero(layer.value(layer.bias, tmp_path)).tolist() == [43]


@pytest.mark.parametrize(("in_op", "shift"), [(False, -1), (True, -4)])
def test_only_a_bias_in_a_blob_has_been_shifted_already(tmp_path, in_op, shift):
    layer = Layer((64, 1, 1, 1), weights_fix_point=6, bias_fix_point=10)
    if in_op:
        layer.bias.attributes["data"] = random_bytes(64).tobytes()
    products = layer.image.item() * random_bytes(64, 1, 1, 1).ravel().astype(int)
    expected = dpu_round((products + random_bytes(64) * 2.0**shift) / 64)
    np.testing.assert_array_equal(layer.run(tmp_path).ravel(), expected)


def test_any_family_runs_if_the_ops_hold_their_values(tmp_path):
    layer = Layer(dpu=target("DPUCADF8H_ISA0", 0x0700))
    layer.weights.attributes["data"] = random_bytes(4, 1, 1, 3).tobytes()
    layer.bias.attributes["data"] = random_bytes(4).tobytes()
    np.testing.assert_array_equal(layer.run(tmp_path), Layer().run(tmp_path))


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"dpu": target("DPUCADF8H_ISA0", 0x0700)}, "layout of 'DPUCADF8H_ISA0' .* not been verified"),
        ({"dpu": target("DPUCZDX8G_ISA2", 0x0102)}, "not been verified"),
        ({"dpu": target("DPUCVDX8G_ISA3_C64B3", 0x0603)}, "not been verified"),
        ({"dpu": target("AMD_AIE2P_Nx4", 0x0A00)}, "Ryzen AI .* ONNX"),
        ({"dpu": AHX8H, "bias_fix_point": 8}, "a bias shift of -2"),
        ({"dpu": VDX8G, "shape": (1, 3, 3, 4), "op_type": "depthwise-conv2d-fix"}, "a depthwise convolution"),
        ({"dpu": VDX8G, "then_tile": True}, "a convolution that feeds tile-fix"),
        ({"dpu": VDX8H, "shape": (65, 1, 1, 1)}, r"weights of shape \[65, 1, 1, 1\]"),
        ({"dpu": VDX8H, "shape": (4, 3, 3, 65)}, r"weights of shape \[4, 3, 3, 65\]"),
    ],
)
def test_unverified_layouts_are_refused(tmp_path, layer, reason):
    with pytest.raises(SetupError, match=reason):
        Layer(**layer).run(tmp_path)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"ddr_addr": 5}, "ends at byte 17 of REG_0, which has only 16"),
        ({"ddr_addr": 2**64 - 1}, "which has only 16"),
        ({"ddr_addr": -1}, "neither its values nor their address"),
        ({"ddr_addr": "0"}, "neither its values nor their address"),
        ({"reg_id": 3}, "of REG_3, which has only 0"),
    ],
)
def test_a_damaged_address_is_refused(tmp_path, edit, reason):
    layer = Layer()
    layer.weights.tensor_attributes |= edit
    with pytest.raises(SetupError, match=reason):
        layer.run(tmp_path)


def test_rows_that_are_packed_without_notice_are_refused(tmp_path):
    layer = Layer((4, 2, 2, 3), VDX8G)
    layer.weights.tensor_attributes["stride"] = [32, 16, 16, 1]
    with pytest.raises(SetupError, match="rows are packed"):
        layer.run(tmp_path)


def test_a_shape_is_checked_before_it_is_allocated(tmp_path):
    layer = Layer()
    layer.weights.shape = (1 << 13, 1, 1, 1 << 13)
    with pytest.raises(SetupError, match="larger than all the weights"):
        layer.value(layer.weights, tmp_path)
    layer.weights.attributes["data"] = b"abc"
    with pytest.raises(SetupError, match="holds 3 bytes"):
        layer.value(layer.weights, tmp_path)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("DPU_ROUND", [3, -2, 4, 127]), ("STD_ROUND", [3, -3, 4, 127]), ("PY3_ROUND", [2, -2, 4, 127])],
)
def test_constants_are_folded_through_chains_of_any_length(tmp_path, mode, expected):
    model = Builder(compiled=False)
    constant = model.fix(model.constant(np.array([[2.5, 3.5], [-2.5, 900]]) / 4), 2, round_mode=mode)
    for _ in range(1501):
        constant = model.op("transpose", constant, order=[1, 0])
    model.op("Custom", [model.input("x", (1, 4)), model.op("reshape", constant, (4,))])
    graph = model.read(tmp_path)
    value = static_value(graph, graph.outputs[0].operands[1])
    np.testing.assert_array_equal(value, np.array(expected, np.float32) / 4, strict=True)
