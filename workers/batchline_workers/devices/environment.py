"""Everything outside a model and its options that can make a compiled program stale."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

import onnxruntime

from batchline_workers.devices.catalog import Provider
from batchline_workers.devices.hardware import Hardware, find_library


def environment_of(provider: Provider, listed: Any, hardware: Sequence[Hardware] | None) -> dict[str, str]:
    """`listed` is the runtime's OrtEpDevice, if it has one. `hardware` is None for an emulator."""
    own_version = listed.ep_metadata.get("version", "") if listed else ""
    environment = {
        "onnxruntime": onnxruntime.__version__,
        "provider": _joined([f"{provider.runtime_name} {own_version}".strip(), *_packages(provider)]),
        "architecture": f"{platform.system()} {platform.machine()}",
    }
    if hardware is None:
        return environment | {"hardware": "emulated"}
    chosen = f"device {listed.device.vendor_id:04x}:{listed.device.device_id:04x}" if listed else ""
    runtimes = filter(None, (provider.runtimes.get(each.family.kind) for each in hardware))
    return environment | {
        "hardware": _joined([*(each.identity for each in hardware), chosen]),
        "driver": _joined(each.driver for each in hardware),
        "libraries": _joined(find_library(name) for runtime in runtimes for name in runtime.libraries),
    }


def _packages(provider: Provider) -> Iterator[str]:
    for package in provider.packages:
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"


def _joined(parts: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, parts))) or "unknown"
