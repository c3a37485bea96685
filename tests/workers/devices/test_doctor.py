import json
import subprocess
import sys

import pytest

from batchline_workers.devices.doctor.chain import chain_of
from batchline_workers.devices.doctor.dpu import examine_dpu
from batchline_workers.devices.doctor.examination import satisfies
from batchline_workers.devices.doctor.findings import first_missing
from batchline_workers.devices.providers import find_provider
from tests.servers import ROOT, batchline

ON_QNN = """
    def run(session, *arguments, run=onnxruntime.InferenceSession.run):
        outputs = run(session, *arguments)
        return {} if "QNNExecutionProvider" in session.get_providers() else outputs

    onnxruntime.InferenceSession.run = run
"""
QUERY = {"kernels": [{"DPU Arch": "DPUCZDX8G_ISA1_B4096", "cu_idx": 0, "fingerprint": "0x101000056010407"}]}


def report(machine, *flags, fault=""):
    done = batchline("doctor", "--json", *flags, **machine.variables(fault))
    return done.returncode, {each["device"]: each for each in json.loads(done.stdout)["devices"]}


def test_every_device_is_reported(machine):
    machine.ryzen_ai(driver=None, node=None)
    done = batchline("doctor", **machine.variables())
    assert (done.returncode, done.stderr) == (0, "")
    states = dict(line.split()[:2] for line in done.stdout.splitlines() if not line.startswith(" "))
    assert (states.pop("cpu"), states.pop("qnn")) == ("works", "emulated")
    others = ["cuda", "tensorrt", "migraphx", "vitisai", "openvino", "directml", "webgpu", "dpu"]
    assert states == dict.fromkeys(others, "missing")
    for text in ("driver: no driver is bound to it", "fix       use Linux 6.14", "GFLOP/s", "TOPS (cpu: "):
        assert text in done.stdout


def test_an_emulator_passes_by_name_but_is_no_npu(machine):
    status, devices = report(machine, "--device", "qnn")
    assert (status, list(devices)) == (0, ["cpu", "qnn"])
    [result] = devices["qnn"]["benchmarks"]
    assert result["operations_per_second"] > 0
    assert result["error"] < 0.05
    assert report(machine, "--device", "npu")[0] == 1


def test_a_misspelt_device_is_a_mistake():
    done = batchline("doctor", "--device", "cudo")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: there is no device 'cudo'; did you mean cuda?\n"


def test_the_first_missing_link_moves_along_the_chain(machine, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)

    def missing():
        return first_missing(chain_of(find_provider("vitisai"), "auto")[1]).name

    assert missing() == "hardware"
    machine.ryzen_ai(driver=None, node=None)
    assert missing() == "driver"
    machine.ryzen_ai()
    assert missing() == "runtime"
    machine.file("opt/xilinx/xrt/lib/libxrt_coreutil.so.2")
    assert missing() == "provider"


@pytest.mark.parametrize(
    ("flags", "instead", "problem"),
    [
        (["--provider-option", "backend_path=absent.so"], "outputs", "left the matmul to the CPU"),
        ([], "[outputs[0] * 1.2]", "differs from NumPy's by 0.2"),
        ([], "[outputs[0] * float('nan')]", "differs from NumPy's by nan"),
        ([], "__import__('os').abort()", "SIGABRT"),
        (["--load-timeout-seconds", "3"], "__import__('threading').Event().wait()", "exceeded"),
    ],
)
def test_a_device_that_only_seems_to_work_fails(machine, flags, instead, problem):
    machine.node("fastrpc-cdsp")
    machine.file("usr/lib/libcdsprpc.so")
    status, devices = report(machine, "--device", "qnn", *flags, fault=ON_QNN.format(instead))
    assert (status, devices["qnn"]["state"]) == (1, "fails")
    assert problem in devices["qnn"]["problem"]


def test_a_dpu_is_asked_but_not_benchmarked(machine, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.root / "bin"))
    monkeypatch.delenv("XLNX_VART_FIRMWARE", raising=False)
    machine.node("dri/renderD128", "zocl-drm")
    machine.file("etc/vart.conf", "firmware: /lib/firmware/dpu.xclbin\n")
    assert examine_dpu(5).problem == "runtime: /lib/firmware/dpu.xclbin does not exist"
    machine.file("lib/firmware/dpu.xclbin")
    monkeypatch.syspath_prepend(ROOT / "tests/workers/xmodel/stand_in")
    assert examine_dpu(5).state == "unchecked"

    machine.file("bin/xdputil", "#!/bin/sh\necho 'no xclbin loaded' >&2; exit 1").chmod(0o755)
    assert examine_dpu(5).problem == "`xdputil query` found no DPU: no xclbin loaded"
    machine.file("bin/xdputil", f"#!/bin/sh\necho '{json.dumps(QUERY)}'")
    finding = examine_dpu(5)
    assert satisfies(finding, "dpu")
    assert not finding.benchmarks
    assert "DPUCZDX8G_ISA1_B4096, fingerprint 0x101000056010407; no matmul" in finding.note


def test_the_command_imports_no_runtime_until_it_runs():
    program = "import sys, batchline.cli.doctor; print({'numpy', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
