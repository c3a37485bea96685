"""What is particular to providers: how to make each say more, and how to read what it then says."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


@dataclass
class Findings:
    refusals: dict[str, str] = field(default_factory=dict)
    """The provider's own reasons by the runtime's names for nodes, where they tell anything."""
    cpu_tensors: set[str] = field(default_factory=set)
    """Made on the CPU, even if inside what the runtime takes for the provider's partition."""


class Report:
    """That of a provider which writes none. `options` are those that the device is opened with."""

    may_probe = False
    """A second session is harmless, and takes milliseconds."""

    def __init__(self, options: Mapping[str, str], folder: Path) -> None:
        self._options = options
        self._folder = folder

    @contextmanager
    def requested(self) -> Iterator[Mapping[str, str]]:
        """Yields the provider options that have it written."""
        yield {}

    def read(self) -> Findings:
        """A report that is missing or damaged tells nothing."""
        return Findings()


class _QnnTrace(Report):
    may_probe = True
    _VAGUE = re.compile(r"Failed to (add|create)|Cannot get shape|^\W*$")
    _RESTATEMENT = re.compile(r"\w+ node `.*` will not be assigned to QNN EP\.", re.DOTALL)

    @contextmanager
    def requested(self) -> Iterator[Mapping[str, str]]:
        self._folder = Path(self._options.get("framework_op_trace_dir", self._folder))
        yield {"enable_framework_op_trace": "1", "framework_op_trace_dir": str(self._folder)}

    def read(self) -> Findings:
        findings = Findings()
        with suppress(*_UNREADABLE):
            for each in json.loads((self._folder / "qnn_op_trace.json").read_bytes())["unsupported_nodes"]:
                reason = " ".join(self._RESTATEMENT.sub("", each["reason"]).split()).rstrip(".")
                if not self._VAGUE.search(reason):
                    findings.refusals[each["node_name"]] = reason
        return findings


class _VitisAiReport(Report):
    _VARIABLE = "XLNX_ONNX_EP_REPORT_FILE"

    @contextmanager
    def requested(self) -> Iterator[Mapping[str, str]]:
        own_cache = self._options.get("cache_dir") or self._options.get("cacheDir")
        self._folder = Path(own_cache or self._folder)
        self._started = int(time.time()) - 1  # A file's clock is coarser.
        was_set = self._VARIABLE in os.environ
        self._file = os.environ.setdefault(self._VARIABLE, "vitisai_ep_report.json")
        wanted = {"enable_cache_file_io_in_mem": "0"} | (
            {} if own_cache else {"cache_dir": str(self._folder)}
        )
        try:
            yield {key: value for key, value in wanted.items() if key not in self._options}
        finally:
            if not was_set:
                del os.environ[self._VARIABLE]

    def read(self) -> Findings:
        findings = Findings()
        with suppress(*_UNREADABLE):
            for each in json.loads(self._path().read_bytes())["nodeStat"]:
                if each["device"].endswith("CPU"):
                    findings.cpu_tensors.update(each["output"])
        return findings

    def _path(self) -> Path:
        """Without a key, only a report that was just written is surely this model's."""
        if key := self._options.get("cache_key") or self._options.get("cacheKey"):
            return self._folder / key / self._file
        reports = (folder / self._file for folder in self._folder.iterdir())
        fresh = [path for path in reports if path.is_file() and path.stat().st_mtime >= self._started]
        return max(fresh, key=lambda path: path.stat().st_mtime)


REPORTS: Mapping[str, type[Report]] = {
    "QNNExecutionProvider": _QnnTrace,
    "VitisAIExecutionProvider": _VitisAiReport,
}
