"""A DPU runs only what was compiled for it, so the most that can be done without a model is to ask it."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec

from batchline_workers.devices import hardware
from batchline_workers.devices.doctor.chain import hardware_links
from batchline_workers.devices.doctor.findings import Finding, Link, broken, first_missing
from batchline_workers.devices.families import DPU

_NO_MATMUL = "no matmul: a DPU runs only compiled models; `batchline inspect MODEL --device dpu` proves one"
_CORE = re.compile(r'"DPU Arch"\s*:\s*"([^"]*)".*?"fingerprint"\s*:\s*"(0x[0-9a-fA-F]+)"', re.DOTALL)


def examine_dpu(timeout_seconds: float) -> Finding:
    _, links = hardware_links([DPU])
    chain = (*links, _image_link(), _vart_link())
    cores, problem = query_cores(timeout_seconds) if chain[-1].present else ([], "")
    if cores:
        kinds = "; ".join(dict.fromkeys(cores))
        return Finding("dpu", "works", "dpu", chain, note=f"it answers as {kinds}; {_NO_MATMUL}")
    if missing := first_missing(chain):
        return broken("dpu", "dpu", chain, missing)
    if problem:
        return Finding("dpu", "fails", "dpu", chain, problem, DPU.driver_fix)
    return Finding("dpu", "unchecked", "dpu", chain, "xdputil is not installed", note=_NO_MATMUL)


def _image_link() -> Link:
    """The xclbin that VART would load. A DPU that is built into the board's design needs none."""
    image = os.environ.get("XLNX_VART_FIRMWARE", "")
    configured = re.search(r"^firmware:\s*(\S+)", hardware.text_of(hardware.ROOT / "etc/vart.conf"), re.M)
    image = image or (configured[1] if configured else "")
    if (hardware.ROOT / "dev/dpu").exists():
        return Link("runtime", True, "/dev/dpu needs no xclbin")
    if image and (hardware.ROOT / image.lstrip("/")).exists():
        return Link("runtime", True, image)
    detail = f"{image} does not exist" if image else "no xclbin is named"
    return Link("runtime", False, detail, "name the DPU's xclbin in /etc/vart.conf or XLNX_VART_FIRMWARE")


def _vart_link() -> Link:
    if missing := [module for module in ("vart", "xir") if not find_spec(module)]:
        fix = "install the Vitis AI Runtime, and run Batchline on the Python that has it"
        return Link("provider", False, f"can't import {' or '.join(missing)}", fix)
    return Link("provider", True, "vart and xir")


def query_cores(timeout_seconds: float) -> tuple[list[str], str]:
    """The DPU's cores, or why it named none. Neither if there is no program to ask with."""
    if not (program := shutil.which("xdputil")):
        return [], ""
    try:
        answer = subprocess.run(
            [program, "query"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        return [], f"`xdputil query` gave no answer in {timeout_seconds:g} s"
    except OSError as error:
        return [], f"`xdputil query` could not start: {error.strerror}"
    cores = [f"{name}, fingerprint {fingerprint}" for name, fingerprint in _CORE.findall(answer.stdout)]
    if cores and not answer.returncode:
        return cores, ""
    return [], ": ".join(["`xdputil query` found no DPU", *answer.stderr.strip().splitlines()[-1:]])
