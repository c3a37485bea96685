"""Each way in which ONNX Runtime ends up on the CPU without a word is refused, or reported."""

import json
from contextlib import closing

import pytest

from tests import graphs
from tests.servers import Server, batchline, tensor
from tests.workers.devices.machines import claims

SPLIT = """split (float[1, 4] x) => (float[1, 4] y) <float[4, 4] w = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}> {
    [product] a = MatMul(x, w)
    [odd] b = Sinh(a)
    [last] y = MatMul(b, w)
}"""
ADDS_PROVIDERS = """
    def create(session, *arguments, create=onnxruntime.InferenceSession.__init__, **options):
        create(session, *arguments, **options | {"providers": ["CPUExecutionProvider"]})

    onnxruntime.InferenceSession.__init__ = create
"""
FAILS_WHILE_FLAGGED = """
    class Failing:
        def __init__(self, native):
            self.native = native

        def __getattr__(self, name):
            if name == "run" and (hardware.ROOT / "flag").exists():
                raise onnxruntime.capi._pybind_state.EPFail("the device was reset")
            return getattr(self.native, name)

    def bind(session, native, bind=onnxruntime.InferenceSession._bind_session):
        bind(session, Failing(native) if "QNNExecutionProvider" in native.get_providers() else native)

    onnxruntime.InferenceSession._bind_session = bind
"""


@pytest.fixture
def refusal(machine, linear):
    def run(*flags, fault="", model=linear[0]):
        done = batchline("run", model, linear[1], *flags, **machine.variables(fault))
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        line, *rest = done.stderr.splitlines()
        assert not rest, done.stderr
        return line

    return run


@pytest.fixture
def serve(machine):
    return lambda *arguments, fault="": closing(Server(*arguments, **machine.variables(fault)))


def device_of(server, rows=1):
    reply = server.infer("linear", tensor([[1, 2, 3, 4]] * rows))
    assert reply.data == pytest.approx([2, 4, 6, 8] * rows, rel=1e-2)
    return reply.json["parameters"]["device"]


def placement_of(server, model="linear"):
    return server.call(f"/v2/models/{model}/placement").json


def test_a_misspelt_provider(refusal):
    assert "did you mean qnn?" in refusal("--device", "QNExecutionProvider", "--fallback", "cpu")


def test_a_provider_that_the_build_lacks(refusal):
    line = refusal("--device", "VitisAIExecutionProvider")
    assert "VitisAIExecutionProvider is not installed; install Batchline in" in line


def test_a_provider_that_the_build_lacks_is_reported_everywhere_with_a_fallback(serve, linear):
    with serve(linear[0], "--device", "VitisAIExecutionProvider", "--fallback", "cpu") as server:
        placement = placement_of(server)
        assert device_of(server) == placement["device"] == "cpu"
        assert "is not installed" in placement["fallback"]["reason"]
        assert "VitisAIExecutionProvider is not installed" in server.log
        assert server.metric("batchline_fallback_active", device="vitisai") == 1


def test_a_plugin_asked_for_by_its_full_name(machine, linear):
    done = batchline(
        "inspect", linear[0], "--device", "QNNExecutionProvider", "--json", **machine.variables()
    )
    assert "on qnn (emulated, 100.0% of the arithmetic" in json.loads(done.stdout)["runs_here"]


def test_a_provider_that_fails_to_start(refusal):
    assert "finds no adapter; install Vulkan" in refusal("--device", "webgpu")


def test_a_built_in_provider_asked_for_hardware_that_is_absent(refusal):
    flags = "--device", "openvino", "--provider-option", "device_type=NPU"
    assert "OpenVINOExecutionProvider did not start" in refusal(
        *flags, fault=claims("OpenVINOExecutionProvider")
    )


def test_a_list_of_providers_that_displaces_the_device(refusal):
    assert "QNNExecutionProvider did not start" in refusal("--device", "qnn", fault=ADDS_PROVIDERS)


def test_no_provider_given(serve, linear):
    with serve(linear[0]) as server:
        placement = placement_of(server)
        assert device_of(server) == placement["device"] == "cpu"
        assert placement["passed_over"]["qnn"] == "no Qualcomm NPU was found"


def test_a_backend_library_that_is_missing(refusal, tmp_path):
    line = refusal("--device", "qnn", "--provider-option", f"backend_path={tmp_path}/libQnnHtp.so")
    assert "takes 0.0% of the arithmetic" in line


def test_dynamic_dimensions(serve, linear):
    with serve(linear[0], "--device", "qnn") as server:
        assert device_of(server, rows=3) == "qnn"
        assert placement_of(server)["offload"] == 1


def test_unsupported_nodes(refusal, serve, tmp_path):
    model = graphs.save(tmp_path, SPLIT)
    assert "--min-offload asks for 100%" in refusal("--device", "qnn", "--min-offload", "1", model=model)
    with serve(model, "--device", "qnn") as server:
        placement = placement_of(server, "split")
        assert 0.5 < placement["offload"] < 1
        assert [node["node"] for node in placement["cpu_nodes"]] == ["odd"]


def test_an_npu_where_there_is_none(refusal, machine):
    assert "no Qualcomm NPU was found" in refusal("--device", "npu")
    machine.node("fastrpc-cdsp")
    assert "only emulated here; --device qnn would use it" in refusal("--device", "npu")


def test_a_failure_inside_a_run(serve, machine, linear):
    with serve(linear[0], "--device", "qnn", "--fallback", "cpu", fault=FAILS_WHILE_FLAGGED) as server:
        assert device_of(server) == "qnn"
        machine.file("flag")
        assert device_of(server) == "cpu"
        assert placement_of(server)["fallback"]["active"]
        assert "the device was reset" in server.log


def test_an_option_that_would_be_ignored_is_warned_of(machine, linear):
    done = batchline(
        "run", *linear, "--device", "qnn", "--provider-option", "soc_modle=1", **machine.variables()
    )
    assert "on qnn" in done.stdout
    assert "no known option 'soc_modle', and may ignore it; did you mean soc_model?" in done.stderr
