"""The worker for ONNX files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from batchline_protos.errors import SetupError
from batchline_workers.devices import providers
from batchline_workers.late_imports import late_imports
from batchline_workers.onnx import graph
from batchline_workers.onnx.cpu import CpuWorker, ModelFile
from batchline_workers.onnx.hazards import hazard
from batchline_workers.placed import PlacedWorker
from batchline_workers.worker import Worker

if TYPE_CHECKING:
    from batchline_workers.onnx.accelerated.reference import Reference


class OnnxWorker(PlacedWorker):
    suffixes = (".onnx",)

    def candidates(self) -> tuple[Sequence[str], dict[str, str]]:
        names, reasons = providers.candidates(self.options.device)
        if names and self.options.device == "auto" and (reason := self._too_little_work()):
            return [], reasons | {name: f"{reason}; --device {name} uses it all the same" for name in names}
        return names, reasons

    def on_cpu(self) -> Worker:
        options = self.options
        if options.device != "cpu" and not options.fallback:
            options = replace(options, thread_counts=options.thread_counts[-1:], lanes=1)
        file = ModelFile.read(self.path)
        if reason := hazard(file.model):
            with late_imports:
                from batchline_workers.onnx.isolated import IsolatedCpu

            return IsolatedCpu(self.path, options, file, reason)
        return CpuWorker(self.path, options, file)

    def on_device(self, device: str) -> Worker:
        with late_imports:
            from batchline_workers.onnx.accelerated.worker import AcceleratedWorker

        return AcceleratedWorker(self.path, self.options, providers.find_provider(device), self._reference)

    def companions(self) -> Sequence[str]:
        return graph.external_files(graph.read_model(self.path))

    def _too_little_work(self) -> str | None:
        with late_imports:
            from batchline_workers.onnx.worth import too_little_work

        try:
            on_cpu = self.cpu().facts
        except SetupError:  # Trying the devices reports it.
            return None
        model = graph.read_model(self.path)
        graph.inline_functions(model)
        return too_little_work(model, on_cpu)

    @cached_property
    def _reference(self) -> "Reference":
        with late_imports:
            from batchline_workers.onnx.accelerated.reference import Reference

        return Reference(self.path, self.options, self.cpu())
