"""How close Batchline's defaults come to the best hand-set options."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.comparison import Effort, Workload, compare
from benchmarks.processes import CORES
from benchmarks.report import Report
from benchmarks.servers import Batchline
from benchmarks.workloads import WORKLOADS

_BATCH_SIZES = {"w1": (8, 32, 64), "w5": (1, 4, 8), "w5-short": (4, 8, 16), "resnet": (1, 4)}


def run(effort: Effort) -> Iterator[Report]:
    for name, batch_sizes in _BATCH_SIZES.items():
        crowd = WORKLOADS[name]
        yield compare(_against_grid(crowd, batch_sizes), effort)
        yield compare(_against_grid(replace(crowd, connections=1), batch_sizes=[1]), effort)


def _against_grid(workload: Workload, batch_sizes: Sequence[int]) -> Workload:
    cores = len(CORES)
    lanes_and_threads = [(1, 1), (2, 1)] if workload.pinned else [(cores, 1), (1, cores)]
    grid = [
        Batchline(max_batch_size=batch_size, lanes=lanes, threads=threads)
        for batch_size in batch_sizes
        for lanes, threads in lanes_and_threads
    ]
    return replace(workload, rivals={"best hand-set": grid})
