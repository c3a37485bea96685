"""The twin on a provider, inside a child process of its own."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import onnx
from msgspec.structs import replace

from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_protos.profile import Layer, Profile
from batchline_workers.devices.device import Device
from batchline_workers.devices.providers import find_provider
from batchline_workers.onnx import graph
from batchline_workers.onnx.accelerated.proof import Task
from batchline_workers.onnx.profiling.cpu import layers_on_cpu
from batchline_workers.onnx.profiling.kernels import Kernel, profiling_settings, second_run
from batchline_workers.onnx.profiling.names import NodeNames
from batchline_workers.onnx.session import CPU_PROVIDER, Session
from batchline_workers.worker import Worker, WorkerOptions

_ESTIMATED = "~ is a share of the device's time, by cycles. It counts fused layers under one of them."
_QUEUED = (
    "A GPU's layer may be timed only until it is queued. The wait then shows in a Memcpy, or at the end."
)


class HostedTwin(Worker):
    """Takes one batch, and answers with nothing but its profile."""

    def __init__(self, path: Path, options: WorkerOptions, task: Task) -> None:
        super().__init__(path, options)
        self._task = task

    def load(self) -> ModelFacts:
        task, options = self._task, self.options
        self._device = Device(find_provider(task.provider), options.device, options.provider_options)
        model = self._model()
        self._names = NodeNames(model)
        settings = profiling_settings(task.program.path, options.thread_counts[-1], task.scratch)
        counting = self._device.provider.cycle_options
        counting = {name: value.format(folder=task.scratch) for name, value in counting.items()}
        native = self._device.open(model.SerializeToString(), settings, counting)
        self._session = Session(native, task.program.bf16_twins)
        return super().load()

    def run(self, batch: Batch) -> Result:
        self._batch = batch
        kernels, run_us = second_run(self._session, batch)
        layers = [layer for kernel in kernels for layer in self._layers(kernel)]
        notes = [_ESTIMATED] if any(layer.time_estimated for layer in layers) else []
        if self._device.provider.kinds == ("gpu",):
            rest_us = max(0, run_us - sum(kernel.time_us for kernel in kernels))
            layers.append(Layer("copies and waiting", "", self._task.provider, rest_us))
            notes.append(_QUEUED)
        return Result({}, profile=Profile(tuple(layers), self._device.emulated, tuple(notes)))

    def _model(self) -> onnx.ModelProto:
        model = onnx.ModelProto.FromString(self._task.program.model)
        if self._device.provider.static_shapes:
            graph.pin_shapes(model, self._task.trial.shapes)
        return model

    def _layers(self, kernel: Kernel) -> Iterable[Layer]:
        device = "cpu" if kernel.provider == CPU_PROVIDER else self._task.provider
        if any(kernel.cycles.values()):
            return self._by_cycles(kernel, device)
        name, read = self._names.own(kernel.name, kernel.op), kernel.activation_bytes + kernel.weight_bytes
        if (same := self._on_cpu.get(name)) and same.op == kernel.op:
            read = max(read, same.bytes_read or 0)
        return [Layer(name, kernel.op, device, kernel.time_us, read, kernel.output_bytes)]

    def _by_cycles(self, kernel: Kernel, device: str) -> Iterator[Layer]:
        by_node: Counter[str] = Counter()
        for name, cycles in kernel.cycles.items():
            by_node[self._names.own(name)] += cycles
        for name, cycles in by_node.items():
            if not cycles and name not in self._on_cpu:
                continue  # The provider added it, and the device did without.
            layer = self._on_cpu.get(name, Layer(name, "", device, 0))
            time_us = round(kernel.time_us * cycles / by_node.total(), 1)
            yield replace(layer, device=device, time_us=time_us, cycles=cycles, time_estimated=True)

    @cached_property
    def _on_cpu(self) -> dict[str, Layer]:
        """A provider tells nothing of the tensors inside what it compiled, or of weights that it repacked."""
        twins = self._task.program.bf16_twins
        layers = layers_on_cpu(self._model(), twins, self._task.program.path, self._batch, fused=False)
        return {layer.name: layer for layer in layers}
