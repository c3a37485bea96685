"""Real files, against the outputs of AMD's instruction simulator and against each other."""

from functools import cache

import numpy as np
import pytest

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.lowering import has_free_batch, lower, repaired, static_value
from batchline_workers.xmodel.reader import read_xmodel
from tests.workers.xmodel.checks import assert_batchable, computed
from tests.workers.xmodel.networks import SHARED, needs_shared_files
from tests.workers.xmodel.reference import random_inputs, run

pytestmark = needs_shared_files

FOLDER = SHARED / "xmodels"
GOLDEN = sorted(path.stem for path in FOLDER.glob("golden/*.npz"))
REFUSED = {
    "densebox_vdx8g_isa1": "weight layout of 'DPUCVDX8G_ISA1_C32B1.* has not been verified",
    "lstm_rnn_u25": "RNN xmodel",
    "retinaface_ipu": "Ryzen AI cache file",
    "yolov3_adas_dpuv3e_v11": "weight layout of 'DPUv3e B4096'.* has not been verified",
}
RUNNABLE = sorted({path.stem for path in FOLDER.glob("*.xmodel")} - REFUSED.keys())


@cache
def read(name):
    return repaired(read_xmodel(FOLDER / f"{name}.xmodel"))


def parameters(name):
    """Each convolution's weights and bias, as the numbers that they stand for, in a comparable order."""
    graph = read(name)
    found = [
        static_value(graph, source) * 2.0 ** -(source.output.fix_point or 0)
        for op in graph.ops
        if "conv2d" in op.type
        for role in ("weights", "bias")
        for source in op.arguments.get(role, ())
    ]
    return sorted((values + 0.0).astype(np.float32).tobytes() for values in found)


@pytest.mark.parametrize("integer", [True, False])
@pytest.mark.parametrize("name", GOLDEN)
def test_every_value_is_the_simulators(name, integer):
    graph = read(name)
    with np.load(FOLDER / "golden" / f"{name}.npz") as golden:
        for index, subgraph in enumerate(graph.dpu_subgraphs):
            inputs, expected = (
                {
                    str(tensor): golden[f"s{index}_{side}{at}"]
                    for at, tensor in enumerate(golden[f"s{index}_{side}_names"])
                }
                for side in ("in", "out")
            )
            np.testing.assert_equal(run(graph, inputs, subgraph.ops, integer=integer), expected)


@pytest.mark.parametrize("name", REFUSED)
def test_unverified_files_are_refused(name):
    with pytest.raises(SetupError, match=REFUSED[name]):
        lower(read(name), computed(read(name)))


@pytest.mark.parametrize("name", RUNNABLE)
def test_rows_are_proved_independent(name):
    graph = read(name)
    assert has_free_batch(graph)
    assert_batchable(graph, computed(graph))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * ("pointpillars" in name)) for name in RUNNABLE]
)
def test_both_paths_agree(name):
    graph = read(name)
    ops = computed(graph)
    inputs = random_inputs(graph, ops)
    outputs = run(graph, inputs, ops)
    assert {name: each.shape for name, each in outputs.items()} == {
        op.output.name: op.output.shape for op in graph.boundary(ops)[1]
    }
    np.testing.assert_equal(outputs, run(graph, inputs, ops, integer=False))


@pytest.mark.parametrize(
    ("name", "original"),
    [
        (name, original)
        for prefix, original in {
            "mnist_customop": "mnist_customop_vdx8g_isa2_withdata",
            "pointpillars": "pointpillars_quantized",
            "yolox": "yolox_nano_b4096",
        }.items()
        for name in RUNNABLE
        if name.startswith(prefix) and name != original
    ],
)
def test_every_family_holds_the_same_weights(name, original):
    assert parameters(name) == parameters(original)


@pytest.mark.parametrize(
    "name", ["mnist_customop_vdx8g_isa2_withdata", "spnet_ahx8h_v12", "ssd_pedestrian_ahx8h_v12"]
)
def test_blobs_agree_with_the_copies_in_the_ops(name):
    stripped = read_xmodel(FOLDER / f"{name}.xmodel")
    constants = [op for op in stripped.ops if op.type == "const-fix"]
    copies = [op.attributes.pop("data") for op in constants]
    assert [static_value(stripped, op).tobytes() for op in constants] == copies


def test_an_old_ssd_has_one_prior_box_for_each_location():
    shapes = {op.output.shape for op in read("ssd_pedestrian_ahx8h_v12").outputs}
    assert shapes == {(1, 2, 202_784), (1, 202_784), (1, 101_392)}


@pytest.mark.full
def test_a_quantized_file_gives_what_its_compiled_form_does():
    results = []
    for graph in map(read, ("pointpillars_quantized", "pointpillars_zdx8g")):
        inputs = {name: each / 8 for name, each in random_inputs(graph, computed(graph)).items()}
        for op in graph.inputs:
            if op.output.name in inputs:
                inputs[op.output.name] = np.zeros(op.output.shape, "i1" if op.output.fix_point else "f4")
        outputs = run(graph, inputs, computed(graph))
        results.append({op.output.shape: outputs[op.output.name] for op in graph.outputs})
    np.testing.assert_equal(*results)
