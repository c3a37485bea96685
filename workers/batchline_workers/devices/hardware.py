"""What the system shows of an accelerator, its driver and its libraries. Only reads files."""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batchline_workers.devices.families import Family

ROOT = Path("/")
SEES_ALL_HARDWARE = sys.platform == "linux"
"""Elsewhere, finding nothing proves nothing."""

_SHARED_NODES = ("renderD", "accel", "dxg")
_LIBRARY_FOLDERS = (
    "usr/lib",
    "usr/lib64",
    "usr/lib/*-linux-gnu",
    "usr/lib/*-linux-gnu/intel-opencl",
    "usr/lib/wsl/lib",
    "usr/local/lib",
    "usr/local/cuda/lib64",
    "opt/rocm/lib",
    "opt/xilinx/xrt/lib",
)
_WHEEL_LIBRARY_FOLDERS = ("nvidia/*/lib", "tensorrt_libs")
_WINDOWS_CLASSES = {
    "gpu": "{4d36e968-e325-11ce-bfc1-08002be10318}",
    "npu": "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}",
}


@dataclass(frozen=True)
class Hardware:
    family: Family
    identity: str
    driver: str
    """With its version and its firmware's. Empty if none is bound."""
    obstacle: str = ""
    """Why this process can't reach it."""
    fix: str = ""
    certain: bool = True
    """If not, the only sign of it is a node that other families have too."""


def find_hardware(*families: Family) -> list[Hardware]:
    """Those that can be reached come first, and then the families' own order holds."""
    look = _in_registry if sys.platform == "win32" else _in_sysfs
    found = [hardware for family in families for hardware in look(family)]
    return sorted(found, key=lambda hardware: (bool(hardware.obstacle), not hardware.certain))


def find_library(name: str) -> str | None:
    """The name of the file behind a shared library, which usually ends in its version."""
    wheels = Path(sysconfig.get_path("platlib"))
    folders = [
        *(folder for pattern in _WHEEL_LIBRARY_FOLDERS for folder in wheels.glob(pattern)),
        *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))),
        *(folder for pattern in _LIBRARY_FOLDERS for folder in ROOT.glob(pattern)),
    ]
    files = (file for folder in folders for file in sorted(folder.glob(f"{name}.so*")))
    return next((file.resolve().name for file in files), None)


def _in_sysfs(family: Family) -> Iterator[Hardware]:
    nodes = [
        node
        for pattern in family.nodes
        for node in sorted(ROOT.glob(pattern))
        if _node_driver(node) in ("", *family.drivers)
    ]
    functions = [each for each in sorted(ROOT.glob("sys/bus/pci/devices/*")) if _belongs(each, family)]
    # These exist only while this family's driver does, whatever a sandbox leaves out of sysfs.
    own_nodes = [node for node in nodes if _node_driver(node) or not node.name.startswith(_SHARED_NODES)]
    for function in functions:
        vendor, device, revision = (_pci_id(function / part) for part in ("vendor", "device", "revision"))
        identity = f"{family.name}, PCI {vendor}:{device} rev {revision or '00'}"
        bound = _bound_driver(function) or (family.drivers[0] if own_nodes else "")
        if bound not in family.drivers:
            obstacle = f"{bound} has it, not {family.drivers[0]}" if bound else "no driver is bound to it"
            yield Hardware(family, identity, "", obstacle, family.driver_fix)
        else:
            firmware = text_of(function / "fw_version")
            driver = _versioned(bound) + (f", firmware {firmware}" if firmware else "")
            yield Hardware(family, identity, driver, *_access(family, nodes))
    if nodes and not functions:
        node, certain = (own_nodes or nodes)[0], bool(own_nodes)
        bound = _node_driver(node)
        identity = f"{'perhaps ' * (not certain)}{family.name}, /{node.relative_to(ROOT)}"
        driver = _versioned(bound or family.drivers[0]) if certain else f"Linux {platform.release()}"
        yield Hardware(family, identity, driver, *_access(family, nodes), certain=certain)


def _belongs(function: Path, family: Family) -> bool:
    return (
        bool(family.vendor)
        and _pci_id(function / "vendor") == family.vendor
        and (
            _pci_id(function / "device") in family.pci_ids
            or text_of(function / "class").startswith(family.pci_classes)
            or _bound_driver(function) in family.drivers
        )
    )


def _access(family: Family, nodes: list[Path]) -> tuple[str, str]:
    """The obstacle and its fix, or two empty strings."""
    if any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return "", ""
    if nodes:
        return f"this user may not open /{nodes[0].relative_to(ROOT)}", "join the group that owns it"
    if family.node_maker and (ROOT / family.node_maker).exists():
        return "", ""
    return f"there is no /{family.nodes[0]}", "pass the device into the container"


def _node_driver(node: Path) -> str:
    """Empty where sysfs doesn't say."""
    drivers = (_bound_driver(ROOT / "sys/class" / kind / node.name / "device") for kind in ("drm", "accel"))
    return next(filter(None, drivers), "")


def _bound_driver(device: Path) -> str:
    link = device / "driver"
    return link.readlink().name if link.is_symlink() else ""


def _versioned(driver: str) -> str:
    """A module that came with the kernel may keep one version for years, so the kernel's is given too."""
    banner = re.search(r"\d+(\.\d+)+", text_of(ROOT / "proc/driver" / driver / "version"))
    if banner:
        return f"{driver} {banner[0]}"
    own = text_of(ROOT / "sys/module" / driver / "version")
    return f"{driver} {own}".strip() + f" on Linux {platform.release()}"


def _pci_id(path: Path) -> str:
    return text_of(path).removeprefix("0x")


def text_of(path: Path) -> str:
    """Empty if it can't be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _in_registry(family: Family) -> Iterator[Hardware]:
    """Windows keeps the drivers of hardware that has been removed, so none of this is certain."""
    if sys.platform == "win32" and family.kind in _WINDOWS_CLASSES:
        import winreg

        path = rf"SYSTEM\CurrentControlSet\Control\Class\{_WINDOWS_CLASSES[family.kind]}"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as drivers:
            for index in range(winreg.QueryInfoKey(drivers)[0]):
                with suppress(OSError), winreg.OpenKey(drivers, winreg.EnumKey(drivers, index)) as key:
                    matched, name, version = (
                        winreg.QueryValueEx(key, value)[0]
                        for value in ("MatchingDeviceId", "DriverDesc", "DriverVersion")
                    )
                    if (f"ven_{family.vendor}" if family.vendor else "acpi") in matched.lower():
                        yield Hardware(family, name, version, certain=False)
    yield from ()
