"""Runs the matrix products on one device, in a child process, and proves that the device did."""

import json
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from batchline_protos.datatypes import Array
from batchline_protos.errors import SetupError
from batchline_protos.facts import ModelFacts
from batchline_workers.devices.catalog import CPU, Provider
from batchline_workers.devices.device import Device
from batchline_workers.devices.doctor.findings import Benchmark, Finding
from batchline_workers.devices.doctor.matmul import Matmul
from batchline_workers.devices.providers import find_provider
from batchline_workers.isolation import IsolatedWorker
from batchline_workers.onnx.session import plain_message, session_settings
from batchline_workers.worker import Worker, WorkerOptions

_TIMED_SECONDS = 0.2
_EMULATOR_SHAPE = (128, 128, 2)
_SHAPES = {"gpu": (1024, 1024, 16), "npu": (2048, 1024, 2)}
_CPU_SHAPE = (512, 1024, 2)


def benchmark(provider: Provider, options: WorkerOptions) -> Finding:
    """Has no chain. Raises SetupError, also if the child dies or outlasts `options.load_timeout_seconds`."""
    # A child that is killed can't tidy up after itself.
    with (
        tempfile.TemporaryDirectory(prefix="batchline-", ignore_cleanup_errors=True) as scratch,
        closing(IsolatedWorker(_Benchmarker, Path(scratch, provider.name), options)) as child,
    ):
        return msgspec.json.decode(child.load().details["finding"], type=Finding)


class _Benchmarker(Worker):
    """Loading is all that it does. Its path is in a scratch folder, and is named after the provider."""

    def load(self) -> ModelFacts:
        device = Device(find_provider(self.path.name), self.options.device, self.options.provider_options)
        if device.provider is CPU:
            results = [self._measure(device, "FP32"), self._measure(device, "INT8")]
        else:
            results = [self._measure(device, "INT8" if device.kind == "npu" else "FP32")]
        state: Literal["works", "emulated"] = "emulated" if device.emulated else "works"
        finding = Finding(device.provider.name, state, device.kind, benchmarks=tuple(results))
        return replace(super().load(), details={"finding": msgspec.json.encode(finding).decode()})

    def _measure(self, device: Device, datatype: Literal["FP32", "INT8"]) -> Benchmark:
        shape = _EMULATOR_SHAPE if device.emulated else _SHAPES.get(device.kind, _CPU_SHAPE)
        matmul = Matmul(datatype, *shape)
        settings = session_settings(self.path, self.options.thread_counts[-1])
        settings.enable_profiling = True
        settings.profile_file_prefix = str(self.path)
        session = device.open(matmul.model(), settings)

        def timed_run() -> tuple[float, Array]:
            started = time.perf_counter()
            try:
                [output] = session.run(None, {"x": matmul.input})
            except Exception as error:
                raise SetupError(f"the matmul failed: {plain_message(error)}") from None
            return time.perf_counter() - started, output

        _, first = timed_run()
        _require_on_device(device.provider, Path(session.end_profiling()))
        deadline = time.monotonic() + _TIMED_SECONDS
        fastest, last = timed_run()
        while time.monotonic() < deadline:
            seconds, last = timed_run()
            fastest = min(fastest, seconds)
        errors = [matmul.error(first), matmul.error(last)]
        for error in errors:
            if not error <= matmul.tolerance:
                raise SetupError(f"its matmul differs from NumPy's by {error:.2g} of the largest value")
        return Benchmark(datatype, shape, matmul.operations / fastest, max(errors))


def _require_on_device(provider: Provider, profile: Path) -> None:
    """NPUs may leave the first and last quantization to the CPU."""
    kernels = [
        (event["args"]["provider"], event["args"]["op_name"])
        for event in json.loads(profile.read_bytes())
        if event["cat"] == "Node" and "provider" in event["args"]
    ]
    working = {ran_on for ran_on, op in kernels if op not in ("QuantizeLinear", "DequantizeLinear")}
    if provider.runtime_name not in working or (provider is not CPU and CPU.runtime_name in working):
        raise SetupError(f"{provider.runtime_name} started, but left the matmul to the CPU")
