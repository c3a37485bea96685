"""One provider's device, ready for sessions. This loads drivers, so it is used only in a child process."""

import atexit
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from batchline_protos.errors import SetupError, UnfitError, shown
from batchline_workers.devices.catalog import CPU, KINDS, UNNAMED, Provider
from batchline_workers.devices.environment import environment_of
from batchline_workers.devices.hardware import SEES_ALL_HARDWARE, find_hardware
from batchline_workers.devices.providers import find_provider, has_plugin, is_installed, suggestion
from batchline_workers.onnx.session import plain_message

log = logging.getLogger("batchline")

_SEE_DOCTOR = "`batchline doctor` shows what is missing"
_LOGGED_ERROR = re.compile(r"\[E:onnxruntime[^\]]*\] (.*)")
_MISSING_LIBRARY = re.compile(
    r"[^\s:]+(?=: cannot open shared object)|(?<=depends on \")[^\"]+|(?<=Please install )TensorRT"
)
_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["": 17]> m (float[1] x) => (float[1] y) { y = Relu(x) }'


class Device:
    def __init__(self, provider: Provider, requested: str, options: Mapping[str, str]) -> None:
        """`requested` is what `--device` said. Raises SetupError, with the fix, if there is no such device;
        UnfitError where trying again can't help."""
        if not is_installed(provider):
            raise UnfitError(f"{provider.runtime_name} is not installed; {provider.install}")
        self.provider = provider
        self._requested = requested
        self._hardware = find_hardware(*provider.families_for(requested))
        if requested not in UNNAMED:
            os.environ.update(provider.emulator_variables)
        self._load_libraries()
        self._listed = self._best_listed()
        kind = self._listed_kind() if self._listed else self._built_in_kind(options)
        self.emulated: bool = provider is not CPU and kind == "cpu"
        self.kind: str = provider.kinds[0] if self.emulated and provider.kinds else kind
        """What it is, or stands in for. Empty if that is not known."""
        if self.emulated and requested in UNNAMED:
            raise UnfitError(f"it is only emulated here; --device {provider.name} would use it")
        if not self.emulated:
            os.environ.update(provider.hardware_variables)
        self.options = self._with_defaults(options, kind)
        in_use = None if self.emulated else [each for each in self._hardware if each.family.kind == kind]
        self.environment = environment_of(provider, self._listed, in_use)

    def open(self, model: bytes | Path, settings: Any, extra_options: Mapping[str, str] | None = None) -> Any:
        """An InferenceSession that has the provider, and never moves to the CPU by itself. `settings` are its
        SessionOptions, and serve only once. Raises SetupError."""
        options = {**self.options, **(extra_options or {})}
        if self.provider.cache_options and options.keys().isdisjoint(self.provider.cache_options):
            options[self.provider.cache_options[0]] = folder = tempfile.mkdtemp(prefix="batchline-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        try:
            session = self._new_session(model, settings, options)
        except Exception as error:  # Its errors share no narrower base class.
            raise self._failure("refused it", plain_message(error)) from None
        if self.provider.runtime_name not in session.get_providers():
            # The runtime gives its reason only to stderr. A second try shows it, with nothing else going on.
            smallest = onnx.parser.parse_model(_SMALLEST_MODEL).SerializeToString()
            said = _errors_logged(lambda: self._new_session(smallest, onnxruntime.SessionOptions(), options))
            raise self._failure("did not start", said or "ONNX Runtime left it out, and gave no reason")
        return session

    def _new_session(self, model: bytes | Path, settings: Any, options: dict[str, str]) -> Any:
        for name, value in self.provider.settings.items():
            setattr(settings, name, value)
        if self._listed:
            # Naming providers as well would drop this device.
            settings.add_provider_for_devices([self._listed], options)
            return onnxruntime.InferenceSession(model, settings, enable_fallback=0)
        providers = [(self.provider.runtime_name, options)]
        if self.provider.behind:
            behind = find_provider(self.provider.behind)
            same_gpu = {key: value for key, value in options.items() if key == "device_id"}
            providers.append((behind.runtime_name, {**behind.options, **same_gpu}))
        return onnxruntime.InferenceSession(model, settings, providers=providers, enable_fallback=0)

    def _load_libraries(self) -> None:
        provider = self.provider
        try:
            if provider.needs_cuda:
                # Those that pip installed are on no search path.
                onnxruntime.preload_dlls()
            for module in provider.preloads:
                with suppress(ImportError):
                    import_module(module)
            if has_plugin(provider):
                _register(provider.runtime_name, provider.plugin)
        except Exception as error:
            raise UnfitError(
                f"{provider.runtime_name} can't be loaded: {plain_message(error)}; {provider.install}"
            ) from None

    def _best_listed(self) -> Any:
        """The OrtEpDevice to use. None for a provider that is built in and lists none."""
        provider = self.provider
        kinds = [self._requested] if self._requested in KINDS else [*(provider.kinds or KINDS)]
        kinds.append("cpu")
        listed = [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider.runtime_name]
        if provider is CPU or not (listed or has_plugin(provider)):
            return None
        if suitable := [each for each in listed if _kind(each) in kinds]:
            return min(
                suitable,
                key=lambda each: (
                    _is_virtual(each),
                    kinds.index(_kind(each)),
                    each.device.metadata.get("Discrete") != "1",
                ),
            )
        # Hardware that is there may be offered later, as after a reset.
        error = SetupError if self._hardware else UnfitError
        wanted = " or ".join(map(str.upper, kinds[:-1]))
        raise error(f"{provider.runtime_name} finds no {wanted} that it can use; {_SEE_DOCTOR}")

    def _listed_kind(self) -> str:
        return "cpu" if _is_virtual(self._listed) else _kind(self._listed)

    def _built_in_kind(self, options: Mapping[str, str]) -> str:
        """With no word from the runtime, this goes by the user's choice and then by what the system shows."""
        provider = self.provider
        if chosen := re.search("cpu|gpu|npu", options.get(provider.kind_option, "").lower()):
            return "cpu" if "cpu" in chosen.string else chosen[0]
        if self._hardware:
            return self._hardware[0].family.kind
        if provider.has_emulator and SEES_ALL_HARDWARE:
            return "cpu"
        return next((family.kind for family in provider.families_for(self._requested)), "")

    def _with_defaults(self, given: Mapping[str, str], kind: str) -> dict[str, str]:
        provider = self.provider
        defaults = {**provider.options, **(provider.emulator_options if self.emulated else {})}
        if provider.kind_option and not self._listed:
            defaults[provider.kind_option] = kind.upper()
        for key in given:
            defaults.pop(provider.rivals.get(key, ""), None)
            # A later release may have options that we don't know, so this is no refusal.
            if provider.known_options and key not in provider.known_options:
                fix = suggestion(key, provider.known_options) or "see its documentation"
                log.warning(
                    "%s has no known option %s, and may ignore it; %s", provider.name, shown(key), fix
                )
        return defaults | dict(given)

    def _failure(self, what: str, reason: str) -> SetupError:
        name, runtime = self.provider.runtime_name, self.provider.runtimes.get(self.kind)
        if runtime and (missing := _MISSING_LIBRARY.search(reason)):
            # This one comes with the driver, not from pip.
            fix = self.provider.families[0].driver_fix if missing[0] == "libcuda.so.1" else runtime.fix
            return UnfitError(f"{name} can't load {missing[0]}; {fix}")
        if runtime and "No supported adapters" in reason:
            return SetupError(f"{name} finds no adapter; {runtime.fix}")
        is_reachable = self._hardware and not self._hardware[0].obstacle
        is_suspect = what == "did not start" or not (is_reachable or self.emulated)
        return SetupError(f"{name} {what}: {reason.rstrip('.')}" + f"; {_SEE_DOCTOR}" * is_suspect)


@cache
def _register(runtime_name: str, plugin: str) -> None:
    """The runtime refuses to do it twice."""
    onnxruntime.register_execution_provider_library(runtime_name, import_module(plugin).get_library_path())


def _kind(listed: Any) -> str:
    return str(listed.device.type.name).lower()


def _is_virtual(listed: Any) -> bool:
    return bool(listed.device.metadata.get("is_virtual") == "1")


def _errors_logged(action: Callable[[], object]) -> str:
    """What the runtime writes to the process's stderr as errors, on one line."""
    with tempfile.TemporaryFile() as capture:
        stderr = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            with suppress(Exception):
                action()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        capture.seek(0)
        # On Windows it writes UTF-16.
        text = capture.read().replace(b"\0", b"").decode(errors="replace")
    return plain_message(Exception(" ".join(_LOGGED_ERROR.findall(re.sub(r"\x1b\[[\d;]*m", "", text)))))
