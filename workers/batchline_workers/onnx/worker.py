"""The worker for ONNX files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from batchline_workers.devices import providers
from batchline_workers.late_imports import late_imports
from batchline_workers.onnx import graph
from batchline_workers.onnx.cpu import CpuWorker
from batchline_workers.placed import PlacedWorker
from batchline_workers.worker import Worker

if TYPE_CHECKING:
    from batchline_workers.onnx.accelerated.reference import Reference


class OnnxWorker(PlacedWorker):
    suffixes = (".onnx",)

    def candidates(self) -> tuple[Sequence[str], dict[str, str]]:
        return providers.candidates(self.options.device)

    def on_cpu(self) -> Worker:
        options = self.options
        if options.device != "cpu" and not options.fallback:
            options = replace(options, thread_counts=options.thread_counts[-1:], lanes=1)
        return CpuWorker(self.path, options)

    def on_device(self, device: str) -> Worker:
        with late_imports:
            from batchline_workers.onnx.accelerated.worker import AcceleratedWorker

        return AcceleratedWorker(self.path, self.options, providers.find_provider(device), self._reference)

    def companions(self) -> Sequence[str]:
        return graph.external_files(graph.read_model(self.path))

    @cached_property
    def _reference(self) -> "Reference":
        with late_imports:
            from batchline_workers.onnx.accelerated.reference import Reference

        return Reference(self.path, self.options, self.cpu())
