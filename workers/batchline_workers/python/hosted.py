"""The child's side of a Python model: imports the file, and runs whichever kind of model it defines."""

import traceback
from pathlib import Path
from types import ModuleType

from batchline_protos.errors import BatchlineError, SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.python.importing import import_model, model_folder
from batchline_workers.python.kept_sources import KeptSources
from batchline_workers.worker import Worker, WorkerOptions, inferred


class HostedModel(Worker):
    def __init__(self, path: Path, options: WorkerOptions, kept_sources: KeptSources, instance: int) -> None:
        super().__init__(path, options)
        self._kept_sources = kept_sources
        self._instance = instance
        self._inner = Worker(path, options)

    def load(self) -> ModelFacts:
        try:
            self._inner = self._defined_worker()
            facts = self._inner.load()
        except BatchlineError:
            raise
        except Exception as error:
            raise SetupError(f"{type(error).__name__}: {error}{self._place_of(error)}") from error
        if not isinstance(facts, ModelFacts):
            name = type(self._inner).__name__
            raise SetupError(f"{name}.load must return its facts, as in `return super().load()`")
        self._needs_no_copies = type(self._inner).run is Worker.run and facts.concurrency == 1
        return facts

    def run(self, batch: Batch) -> Result:
        if self._needs_no_copies:
            # The inputs are this process's own, and the outputs are sent before the next call begins.
            return Result(inferred(self._inner, batch.inputs, batch.outputs))
        return self._inner.run(batch)

    def close(self) -> None:
        self._inner.close()

    def _defined_worker(self) -> Worker:
        # The server imports this module too, and has no use for these.
        from batchline_workers.python.triton import backend_utils, config
        from batchline_workers.python.triton.worker import TritonWorker

        # Before the import, which in such a model is apt to fail with a less helpful message.
        config.refuse_unsupported(self.options.config)
        backend_utils.install(self.path.parent)
        module = import_model(self.path, self._kept_sources)
        if model := getattr(module, "TritonPythonModel", None):
            return TritonWorker(self.path, self.options, model, self._instance)
        return _only_worker(module)(self.path, self.options)

    def _place_of(self, error: Exception) -> str:
        """The last line of the model's own code that led to it."""
        folder = model_folder(self.path)
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if (file := Path(frame.filename)).parent in (folder, self.path.parent):
                return f" ({file.name}, line {frame.lineno})"
        return ""


def _only_worker(module: ModuleType) -> type[Worker]:
    """Base classes don't count, and neither do imported classes if the file defines one itself."""
    found = {each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Worker)}
    found -= {Worker, *(base for each in found for base in each.__mro__[1:])}
    found = {each for each in found if each.__module__ == module.__name__} or found
    if not found:
        raise SetupError("it defines no model; add a subclass of batchline.Worker, or a TritonPythonModel")
    if len(found) > 1:
        names = ", ".join(sorted(each.__name__ for each in found))
        raise SetupError(f"it defines several workers ({names}); keep one, and move the rest to another file")
    return found.pop()
