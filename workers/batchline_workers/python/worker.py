"""The worker for Python files, as the server sees it. The file itself is imported only in child processes."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.isolation import IsolatedWorker
from batchline_workers.python.hosted import HostedModel
from batchline_workers.python.kept_sources import KeptSources
from batchline_workers.worker import Worker, WorkerOptions


class PythonWorker(Worker):
    """Has one process, or one for each lane if the user gave their number."""

    suffixes = (".py",)

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        super().__init__(path, options)
        self._calls: dict[Worker, int] = {}
        """How many are in each process."""
        self._lock = threading.Lock()
        self._on_close = ExitStack()

    def load(self) -> ModelFacts:
        count = self.options.lanes if self.options.lanes_were_given else 1
        scratch = self._on_close.enter_context(tempfile.TemporaryDirectory(prefix="batchline-"))
        kept_sources = KeptSources(Path(scratch))
        for instance in range(count):
            process = IsolatedWorker(HostedModel, self.path.absolute(), self.options, kept_sources, instance)
            self._on_close.callback(process.close)
            self._calls[process] = 0
        # The first goes ahead alone, so that whatever it downloads or unpacks is there for the others.
        first, *others = self._calls
        facts = first.load()
        if not others:
            return facts
        with ThreadPoolExecutor(len(others)) as loaders:
            list(loaders.map(lambda process: process.load(), others))
        return replace(facts, concurrency=count)

    def run(self, batch: Batch) -> Result:
        if len(self._calls) == 1:
            return next(iter(self._calls)).run(batch)
        with self._least_busy() as process:
            return process.run(batch)

    def is_ready(self) -> bool:
        """Every process is asked, as that is what restarts one that has given up."""
        return sum(process.is_ready() for process in self._calls) > 0

    def close(self) -> None:
        self._on_close.close()

    @contextmanager
    def _least_busy(self) -> Iterator[Worker]:
        with self._lock:
            process = min(self._calls, key=lambda each: (not each.is_ready(), self._calls[each]))
            self._calls[process] += 1
        try:
            yield process
        finally:
            with self._lock:
                self._calls[process] -= 1
