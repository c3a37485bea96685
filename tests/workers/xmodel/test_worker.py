"""xmodels on the CPU, as callers see them."""

import json
from contextlib import closing

import grpc
import numpy as np
import pytest

import batchline
from batchline import InvalidInputError, ModelError, SetupError
from batchline_protos.schemas import message_class
from tests import servers
from tests.workers.xmodel.builder import Builder
from tests.workers.xmodel.networks import SHAPE, copying, filled, folder_with, two_of_everything

GAIN = "def gain(x, factor, *, attributes):\n    return x * factor + attributes['offset']"


@pytest.fixture
def model(tmp_path):
    with batchline.load(copying().save(tmp_path / "m.xmodel")) as model:
        yield model


def test_floats_are_scaled_rounded_up_and_saturated(model):
    just_under_half = np.nextafter(np.float32(0.5), np.float32(0))
    steps = {
        32: 32,
        192: 127,
        -1e38: -128,
        np.inf: 127,
        2.5: 3,
        -2.5: -2,
        -0.5: 0,
        just_under_half: 0,
        127.5: 127,
    }
    reply = model.infer({"x": filled(*steps) / 64})
    np.testing.assert_array_equal(reply["y"], filled(*steps.values()) / 64, strict=True)
    assert reply.device == "cpu"


def test_int8_is_taken_as_already_scaled_and_never_shares_a_batch_with_floats(tmp_path):
    with batchline.load(
        copying().save(tmp_path / "m.xmodel"), max_batch_size=2, max_delay_ms=60_000
    ) as model:
        sent = [filled(value, dtype=dtype) for value in (1, -1) for dtype in (np.int8, np.float32)]
        for call, array in zip([model.submit({"x": array}) for array in sent], sent, strict=True):
            np.testing.assert_array_equal(call.result()["y"], array, strict=True)


@pytest.mark.parametrize(
    ("inputs", "mention"),
    [
        ({"x": filled(1).transpose(0, 3, 1, 2)}, "the model takes NHWC, and that is NCHW"),
        ({"image": filled(1)}, "unknown input 'image'"),
        ({"x": filled(1)[0]}, r"\[rows, 2, 4, 3\] in NHWC"),
        ({"x": filled(1, dtype=np.uint8)}, "FP32 or INT8, got UINT8"),
        ({"x": filled(np.nan)}, "'x'.*NaN"),
    ],
)
def test_a_tensor_that_does_not_fit(model, inputs, mention):
    with pytest.raises(InvalidInputError, match=mention):
        model.infer(inputs)


def test_a_quantized_only_file_takes_both_datatypes_too(tmp_path):
    built = Builder(compiled=False)
    built.fix(built.op("relu", built.fix(built.input("x", SHAPE), 2)), 3, name="y")
    with batchline.load(built.save(tmp_path / "m.xmodel")) as model:
        assert model.infer({"x": filled(1.1, -1)})["y"].tolist() == filled(1, 0).tolist()
        np.testing.assert_array_equal(
            model.infer({"x": filled(4, dtype="i1")})["y"], filled(8, dtype="i1"), strict=True
        )


def test_the_whole_graph_runs_around_a_custom_operator(tmp_path):
    with batchline.load(folder_with(tmp_path, two_of_everything(), GAIN, Gain="gain")) as model:
        assert model.verdict.independent
        floats = model.infer({"a": filled(1, -2), "b": filled(5, 6)})
        integers = model.infer({"a": filled(16, dtype="i1"), "b": filled(20, dtype="i1")})
        assert model.infer({"a": filled(1)[:0], "b": filled(1)[:0]})["second"].shape == (0, *SHAPE[1:])
    assert (floats["first"].tolist(), floats["second"].tolist()) == (
        filled(-5, -6).tolist(),
        filled(-3, 6).tolist(),
    )
    np.testing.assert_array_equal(integers["second"], filled(-24, dtype="i1"), strict=True)
    np.testing.assert_allclose(integers["shares"], filled(1 / 3), rtol=1e-6, strict=True)


def test_a_custom_operator_sees_one_row_at_a_time(tmp_path):
    source = "def centre(x, factor):\n    x -= x.mean(axis=0)\n    factor *= 2\n    return x + factor"
    with batchline.load(folder_with(tmp_path, two_of_everything(), source, Gain="centre")) as model:
        assert (
            model.infer({"a": filled(1, 5), "b": filled(0, 0)})["second"].tolist() == filled(-6, -6).tolist()
        )


def test_each_models_operators_import_their_own_neighbours(tmp_path):
    for factor in (1, 2):
        folder = tmp_path / str(factor)
        folder.mkdir()
        (folder / "helpers.py").write_text(f"def gain(x, _): return x * {factor}")
        with batchline.load(
            folder_with(folder, two_of_everything(), "from helpers import gain", Gain="gain")
        ) as model:
            assert (
                model.infer({"a": filled(1), "b": filled(0)})["second"].tolist() == filled(-factor).tolist()
            )


def test_a_custom_operators_failure_costs_only_its_request(tmp_path):
    source = "def gain(x, factor):\n    assert x.min() != -7\n    return x"
    folder = folder_with(tmp_path, two_of_everything(), source, Gain="gain")
    with batchline.load(folder, max_batch_size=2, max_delay_ms=60_000) as model:
        bad, good = (model.submit({"a": filled(value), "b": filled(0)}) for value in (-7, 1))
        assert isinstance(bad.exception(), ModelError)
        assert good.result()["second"].tolist() == filled(-1).tolist()


@pytest.mark.parametrize(
    ("source", "operators", "mention"),
    [
        (GAIN, {}, r"operator 'Gain' is not built in.*\[operators\]"),
        (GAIN, {"Gain": "loss"}, "has no function 'loss'"),
        ("import nowhere", {"Gain": "gain"}, "can't be imported.*nowhere"),
        ("def gain(x): ...", {"Gain": "gain"}, "takes 1 positional argument"),
        ("def gain(x, factor): return x[0]", {"Gain": "gain"}, r"must return float32 \[1, 2, 4, 3\]"),
    ],
)
def test_a_custom_operator_that_cannot_work_is_refused_at_load(tmp_path, source, operators, mention):
    with pytest.raises(SetupError, match=mention):
        batchline.load(folder_with(tmp_path, two_of_everything(), source, **operators))


def test_a_graph_that_works_across_its_batch_runs_alone(tmp_path):
    built = Builder(compiled=False)
    built.op("softmax", built.input("x", (2, 1)), name="y", axis=0)
    with batchline.load(built.save(tmp_path / "m.xmodel")) as model:
        assert not model.verdict.independent
        assert model.infer({"x": [[1], [1]]})["y"].tolist() == [[0.5], [0.5]]


def with_input_shape(*shape):
    built = copying()
    built.nodes[0].shape = shape
    return built.serialize()


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        (b"", "empty"),
        (copying().serialize()[:-20], "truncated"),
        (with_input_shape(2**31 - 1), "RNN"),
        (with_input_shape(1, 2**20, 2**20, 3), "elements"),
        (copying(dpu_fingerprint=0x80002050001015C).serialize(), "Ryzen AI cache file; serve the ONNX"),
        (copying(dpu_name="DPUCADF8H_ISA0", dpu_fingerprint=7 << 56).serialize(), "DPUCADF8H"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_run_is_refused_in_one_line(tmp_path, content, mention):
    (tmp_path / "m.xmodel").write_bytes(content)
    result = servers.batchline("serve", "--check", tmp_path / "m.xmodel")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert mention in result.stderr


def test_no_truncation_of_a_file_loads(tmp_path):
    content = copying().serialize()
    for length in range(len(content)):
        (tmp_path / "m.xmodel").write_bytes(content[:length])
        with pytest.raises(SetupError, match=r"truncated|empty"):
            batchline.load(tmp_path / "m.xmodel")


def test_inspect_describes_a_file_whether_or_not_it_runs(tmp_path):
    folder = folder_with(tmp_path, two_of_everything(), GAIN, Gain="gain")
    text = servers.batchline("inspect", folder / "model.xmodel").stdout
    for part in ("B4096 (fingerprint 0x101000056010407)", "DPU, ", "Gain x1", "in NHWC, fix point 4", "no: "):
        assert part in text
    report = json.loads(servers.batchline("inspect", folder, "--json").stdout)
    assert (report["runs_here"], report["batching"]["independent"]) == ("yes, on cpu", True)


def test_metadata_shows_layout_and_scale_on_both_transports(tmp_path):
    with closing(servers.Server(copying().save(tmp_path / "m.xmodel"))) as server:
        assert server.call("/v2/models/m").json["inputs"] == [
            {
                "name": "x",
                "datatype": "FP32",
                "shape": [-1, 2, 4, 3],
                "parameters": {"layout": "NHWC", "fix_point": 6, "scale": 1 / 64},
            }
        ]
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
            asked = message_class("inference.ModelMetadataRequest")(name="m").SerializeToString()
            answer = channel.unary_unary("/inference.GRPCInferenceService/ModelMetadata")(asked)
        output = message_class("inference.ModelMetadataResponse").FromString(answer).outputs[0]
        assert output.parameters["scale"].double_param == 1 / 64
        assert server.triton_infer("grpc", "m", {"x": filled(5, dtype="i1")}).as_numpy("y").dtype == np.int8
