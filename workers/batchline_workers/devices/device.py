"""One provider's device, ready for sessions. This loads drivers, so it is used only in a child process."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import onnxruntime

from batchline_protos.errors import SetupError, UnfitError
from batchline_workers.devices.providers import Provider


class Device:
    def __init__(self, provider: Provider, requested: str, options: Mapping[str, str]) -> None:
        """`requested` is what `--device` said. Raises SetupError, with the fix, if there is no such device;
        UnfitError where trying again can't help."""
        self.provider = provider
        plugin = import_module(provider.plugin)
        onnxruntime.register_execution_provider_library(provider.runtime_name, plugin.get_library_path())
        found = [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider.runtime_name]
        if not found:
            raise SetupError(f"{provider.runtime_name} finds no device")
        self._native = found[0]
        self.emulated: bool = self._native.device.type == onnxruntime.OrtHardwareDeviceType.CPU
        if self.emulated and requested in ("auto", "npu", "gpu"):
            raise UnfitError(f"it is only emulated here; --device {provider.name} would use it")
        self.options = {**provider.options, **(provider.emulator_options if self.emulated else {}), **options}
        self.environment = {"onnxruntime": onnxruntime.__version__, "provider": provider.runtime_name}

    def open(self, model: bytes | Path, settings: Any, extra_options: Mapping[str, str] | None = None) -> Any:
        """An InferenceSession that never moves to the CPU by itself. `settings` are its SessionOptions, and
        serve only once. Raises SetupError."""
        settings.add_provider_for_devices([self._native], {**self.options, **(extra_options or {})})
        return onnxruntime.InferenceSession(model, settings, enable_fallback=0)
