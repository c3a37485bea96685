import os

import numpy as np
import onnxruntime
import pytest

import batchline
from batchline_protos.errors import SetupError, UnfitError
from batchline_workers.devices import families
from batchline_workers.devices.catalog import PROVIDERS
from batchline_workers.devices.device import Device
from batchline_workers.devices.hardware import find_hardware
from batchline_workers.devices.providers import candidates, find_provider
from batchline_workers.onnx.worker import OnnxWorker
from batchline_workers.worker import WorkerOptions
from tests import graphs


@pytest.fixture
def built_in(monkeypatch):
    def install(*names):
        listed = [find_provider(name).runtime_name for name in names]
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)

    return install


@pytest.fixture
def opened(monkeypatch):
    """Stands in for sessions on hardware that is not here, and keeps the providers that each asked for."""
    asked = []

    class Session:
        def __init__(self, model, settings, providers, enable_fallback):
            assert not enable_fallback
            asked.append(providers)

        def get_providers(self):
            return [name for name, _ in asked[-1]]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return asked


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("CUDAExecutionProvider", "cuda"),
        ("vitisaiexecutionprovider", "vitisai"),
        ("DmlExecutionProvider", "directml"),
        ("CoreML", "coreml"),
        ("CPUExecutionProvider", "cpu"),
    ],
)
def test_any_spelling_of_a_name_is_taken(given, name):
    assert candidates(given) == ([name], {})


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ("vitis", "did you mean vitisai"),
        ("CUDDAExecutionProvider", "mean cuda"),
        ("dpu", "xmodel"),
        ("", "auto"),
    ],
)
def test_a_wrong_name_gets_a_fix(given, fix):
    with pytest.raises(SetupError, match=fix):
        candidates(given)


def test_the_runtime_knows_every_provider_that_is_described():
    assert {provider.runtime_name for provider in PROVIDERS} <= set(onnxruntime.get_all_providers())


def test_auto_tries_nothing_without_hardware(machine):
    machine.pci("1234:1111", "030000", "bochs-drm")
    machine.pci("8086:1533", "020000", "igb")
    machine.node("dri/renderD128", "virtio_gpu")
    tried, reasons = candidates("auto")
    assert tried == []
    assert reasons.items() >= {"qnn": "no Qualcomm NPU was found", "webgpu": "no GPU was found"}.items()


def test_the_machine_is_surveyed_once(machine):
    candidates("auto")[1]["qnn"] = "changed by a caller"
    machine.node("fastrpc-cdsp")
    assert candidates("auto")[1]["qnn"] == "no Qualcomm NPU was found"


@pytest.mark.parametrize("node", ["nvidia3", "dxg"])
def test_a_gpu_that_sysfs_hides_is_still_tried(machine, built_in, node):
    built_in("cuda", "tensorrt")
    machine.node(node)
    tried, reasons = candidates("auto")
    assert (tried[0], tried[-1]) == ("cuda", "webgpu")
    assert "only --device tensorrt" in reasons["tensorrt"]


def test_a_gpu_whose_driver_sysfs_hides_is_still_tried(machine, built_in):
    built_in("cuda")
    machine.pci("10de:2330", "030200", node="nvidia0")
    machine.file("proc/driver/nvidia/version", "NVIDIA UNIX x86_64 Kernel Module  580.65.06")
    assert candidates("auto")[0][0] == "cuda"
    assert find_hardware(families.NVIDIA_GPU)[0].driver == "nvidia 580.65.06"


def test_auto_keeps_a_tiny_model_on_the_cpu_and_says_so(machine, built_in, linear):
    built_in("cuda", "cpu")
    machine.node("nvidia0")
    with batchline.load(linear[0]) as model:
        placement = model.placement
    assert (placement.device, placement.fallback) == ("cpu", None)
    assert placement.passed_over["cuda"].startswith("a row takes only about 32 operations")


@pytest.mark.parametrize(
    ("model", "device"),
    [
        (graphs.linear(np.eye(512, dtype="f")), "auto"),
        (graphs.parse(graphs.ECHO), "auto"),
        (graphs.linear(np.eye(4, dtype="f")), "gpu"),
    ],
    ids=["large", "of any width", "asked for"],
)
def test_any_other_model_is_tried_on_the_gpu(machine, built_in, tmp_path, model, device):
    built_in("cuda", "cpu")
    machine.node("nvidia0")
    assert OnnxWorker(graphs.save(tmp_path, model), WorkerOptions(device=device)).candidates()[0][0] == "cuda"


def test_a_kind_takes_only_its_own_hardware(machine, built_in):
    built_in("vitisai", "migraphx", "openvino")
    machine.ryzen_ai()
    machine.pci("1002:150e", "038000", "amdgpu", "dri/renderD128")
    assert candidates("npu")[0] == ["vitisai"]
    assert candidates("gpu")[0] == ["migraphx", "webgpu"]
    assert candidates("auto")[0] == ["migraphx", "vitisai", "webgpu"]


def test_hardware_without_its_provider_is_named(machine):
    machine.ryzen_ai()
    tried, reasons = candidates("npu")
    assert tried == []
    assert "1022:17f0" in reasons["vitisai"]
    assert "Ryzen AI Software" in reasons["vitisai"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"driver": None, "node": None}, "no driver is bound to it; use Linux 6.14"),
        ({"driver": "vfio-pci", "node": None}, "vfio-pci has it, not amdxdna"),
        ({"node": None}, "pass the device into the container"),
    ],
)
def test_hardware_out_of_reach_is_passed_over(machine, built_in, changes, reason):
    built_in("vitisai")
    machine.ryzen_ai(**changes)
    tried, reasons = candidates("auto")
    assert tried == []
    assert reason in reasons["vitisai"]


def test_a_node_that_the_user_may_not_open(machine, monkeypatch):
    machine.ryzen_ai()
    monkeypatch.setattr(os, "access", lambda *_: False)
    [found] = find_hardware(families.AMD_NPU)
    assert found.obstacle == "this user may not open /dev/accel/accel0"


def test_one_vendors_node_is_not_anothers(machine):
    machine.pci("8086:643e", "120000", "intel_vpu", "accel/accel0")
    found = find_hardware(families.AMD_NPU, families.INTEL_GPU, families.INTEL_NPU)
    assert [each.identity for each in found] == ["Intel NPU, PCI 8086:643e rev 10"]


@pytest.mark.parametrize(
    "path",
    [
        "sys/bus/pci/devices/1022:17f0/fw_version",
        "sys/module/amdxdna/version",
        "sys/bus/pci/devices/1022:17f0/revision",
        "opt/xilinx/xrt/lib/libxrt_coreutil.so.2.19",
    ],
)
def test_the_environment_follows_firmware_driver_chip_and_libraries(machine, built_in, path):
    built_in("vitisai")
    machine.ryzen_ai()
    before = Device(find_provider("vitisai"), "npu", {}).environment
    assert before == Device(find_provider("vitisai"), "vitisai", {}).environment
    machine.file(path, "20")
    assert before != Device(find_provider("vitisai"), "npu", {}).environment


def test_tensorrt_has_cuda_behind_it_on_the_same_gpu(machine, built_in, opened):
    built_in("cuda", "tensorrt")
    machine.node("nvidia0")
    device = Device(find_provider("tensorrt"), "tensorrt", {"device_id": "1", "trt_fp16_enable": "1"})
    device.open(b"", onnxruntime.SessionOptions())
    [(_, (behind, options))] = opened
    assert (behind, options["device_id"], options["use_tf32"]) == ("CUDAExecutionProvider", "1", "0")
    assert "trt_fp16_enable" not in options


def test_vitisai_never_meets_an_old_cache(machine, built_in, opened):
    built_in("vitisai")
    device = Device(find_provider("vitisai"), "vitisai", {})
    for _ in range(2):
        device.open(b"", onnxruntime.SessionOptions())
    assert len({options["cache_dir"] for [(_, options)] in opened}) == 2
    assert "cache_dir" not in device.options


def test_a_built_in_provider_is_told_which_kind_to_use(machine, built_in):
    built_in("openvino")
    machine.pci("8086:643e", "120000", "intel_vpu", "accel/accel0")
    machine.pci("8086:64a0", "030000", "xe", "dri/renderD128")
    openvino = find_provider("openvino")
    for requested, chosen in (("auto", "NPU"), ("npu", "NPU"), ("gpu", "GPU")):
        assert Device(openvino, requested, {}).options == {"device_type": chosen}
    assert Device(openvino, "openvino", {"device_type": "CPU"}).emulated
    with pytest.raises(UnfitError, match="only emulated"):
        Device(openvino, "auto", {"device_type": "CPU"})
