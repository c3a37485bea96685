"""The kinds of accelerator, and the marks by which Linux shows each. Paths are relative to the root."""

from dataclasses import dataclass

_RENDER_NODES = "dev/dri/renderD*"
_ACCEL_NODES = "dev/accel/accel*"
_WSL_GPU = "dev/dxg"
_DISPLAY = "0x03"
_ACCELERATOR = "0x12"


@dataclass(frozen=True)
class Family:
    name: str
    kind: str
    """As `--device` has it: "npu", "gpu" or "dpu"."""
    drivers: tuple[str, ...]
    nodes: tuple[str, ...]
    """Globs. Containers and WSL may show these and nothing in sysfs."""
    driver_fix: str
    vendor: str = ""
    """Its PCI vendor. A function of that vendor belongs here by its id, class or driver."""
    pci_ids: tuple[str, ...] = ()
    pci_classes: tuple[str, ...] = ()
    node_maker: str = ""
    """A program that creates the nodes on first use."""


AMD_NPU = Family(
    "AMD NPU",
    "npu",
    ("amdxdna",),
    (_ACCEL_NODES,),
    "use Linux 6.14 or later with its amdnpu firmware, or install AMD's xdna-driver",
    vendor="1022",
    pci_ids=("1502", "17f0"),
)
INTEL_NPU = Family(
    "Intel NPU",
    "npu",
    ("intel_vpu",),
    (_ACCEL_NODES,),
    "load the intel_vpu module, and install the firmware from Intel's linux-npu-driver",
    vendor="8086",
    pci_ids=("7d1d", "ad1d", "643e", "b03e", "fd3e", "d71d"),
)
QUALCOMM_NPU = Family(
    "Qualcomm NPU",
    "npu",
    ("fastrpc", "qcom,fastrpc"),
    ("dev/fastrpc-cdsp*", "dev/adsprpc-smd*"),
    "load the fastrpc module, and install the board's cDSP firmware",
)
NVIDIA_GPU = Family(
    "NVIDIA GPU",
    "gpu",
    ("nvidia",),
    ("dev/nvidia[0-9]*", "dev/nvhost-gpu", "dev/nvgpu/igpu*", _WSL_GPU),
    "install NVIDIA's driver",
    vendor="10de",
    pci_classes=(_DISPLAY,),
    node_maker="usr/bin/nvidia-modprobe",
)
AMD_GPU = Family(
    "AMD GPU",
    "gpu",
    ("amdgpu",),
    ("dev/kfd", _RENDER_NODES, _WSL_GPU),
    "load the amdgpu module",
    vendor="1002",
    pci_classes=(_DISPLAY, _ACCELERATOR),
)
INTEL_GPU = Family(
    "Intel GPU",
    "gpu",
    ("i915", "xe"),
    (_RENDER_NODES, _WSL_GPU),
    "load the i915 or xe module",
    vendor="8086",
    pci_classes=(_DISPLAY,),
)
OTHER_GPU = Family(
    "other GPU",
    "gpu",
    ("asahi", "msm", "msm_dpu", "adreno", "nouveau", "panfrost", "panthor", "powervr", "v3d"),
    (_RENDER_NODES,),
    "load the GPU's kernel module",
)
DPU = Family(
    "AMD DPU",
    "dpu",
    ("xocl", "xclmgmt", "zocl-drm", "xlnx-dpu"),
    ("dev/dpu", _RENDER_NODES),
    "install XRT, and load a design that has a DPU (on Kria, with `xmutil loadapp`)",
    vendor="10ee",
    pci_classes=(_ACCELERATOR,),
)
