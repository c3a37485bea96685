"""WebGPU on Mesa's software Vulkan driver, which `.ci/full` installs."""

import json
import time
from contextlib import closing

import pytest

from tests import graphs
from tests.servers import ROOT, Server, batchline, tensor

pytestmark = pytest.mark.full

LAVAPIPE = ROOT / "build/lavapipe"
WITH_DOUBLES = """doubles (float[rows, 2] x) => (float[rows, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    [product] a = MatMul(x, w)
    [widen] b = Cast<to = 11>(a)
    [square] c = Mul(b, b)
    [narrow] y = Cast<to = 1>(c)
}"""


@pytest.fixture
def variables(machine):
    drivers = list(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd*.json"))
    assert drivers, ".ci/full installs lavapipe"
    return machine.variables() | {
        "VK_ICD_FILENAMES": str(drivers[0]),
        "LD_LIBRARY_PATH": str(LAVAPIPE / "lib"),
    }


def test_doctor_checks_both_emulators_in_ten_seconds(variables):
    started = time.monotonic()
    done = batchline("doctor", "--json", **variables)
    assert time.monotonic() - started < 10
    devices = {each["device"]: each for each in json.loads(done.stdout)["devices"]}
    assert devices["qnn"]["state"] == devices["webgpu"]["state"] == "emulated"
    assert devices["webgpu"]["benchmarks"][0]["error"] < 1e-5


def test_run(variables, linear):
    done = batchline("run", *linear, "--device", "webgpu", **variables)
    assert done.stdout.splitlines() == ["y  FP32 [1, 4]  on webgpu", "[[2. 2. 2. 2.]]"]


def test_a_software_adapter_is_no_gpu_even_where_it_is_allowed(variables, machine, linear):
    machine.node("dri/renderD128")
    variables["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    assert "only emulated" in batchline("run", *linear, "--device", "gpu", **variables).stderr
    assert "on cpu" in batchline("run", *linear, **variables).stdout


def test_serve(variables, linear):
    with closing(Server(linear[0], "--device", "webgpu", **variables)) as server:
        for rows in (1, 5):
            reply = server.infer("linear", tensor([[1, 2, 3, 4]] * rows))
            assert (reply.data, reply.json["parameters"]["device"]) == ([2, 4, 6, 8] * rows, "webgpu")
        placement = server.call("/v2/models/linear/placement").json
        assert (placement["device"], placement["emulated"], placement["offload"]) == ("webgpu", True, 1)


def test_explain(variables, tmp_path):
    model = graphs.save(tmp_path, WITH_DOUBLES)
    done = batchline("explain", model, "--device", "webgpu", "--format", "csv", **variables)
    nodes = [line.split(",")[1] for line in done.stdout.splitlines()]
    assert nodes == ["node", "widen", "square", "narrow"], done.stderr
