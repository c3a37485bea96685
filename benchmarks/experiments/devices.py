"""What the machine's accelerator gains over its CPU, and what batching gains on it."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.comparison import Effort, compare
from benchmarks.report import Report
from benchmarks.servers import Batchline
from benchmarks.workloads import WORKLOADS

_RIVALS = {"one at a time": [Batchline(max_batch_size=1)], "on the CPU": [Batchline(device="cpu")]}


def run(effort: Effort) -> Iterator[Report]:
    for name in ("resnet", "w5", "w5-short", "w1"):
        yield compare(replace(WORKLOADS[name], rivals=_RIVALS, pinned=False), effort)
