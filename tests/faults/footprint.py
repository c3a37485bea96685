"""What a server holds of the machine."""

from contextlib import suppress
from dataclasses import dataclass

import psutil

from batchline_batching.cpus import usable_cpus

_SPARE_MEBIBYTES = 24
# Two models have a lane for each CPU, and a lane's thread starts when it is first needed.
_SPARE_THREADS = 2 * usable_cpus()
# With grpcio, the count at rest varies by one.
_SPARE_DESCRIPTORS = 1


def offload_children(process):
    found = []
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "batchline.offload" in " ".join(child.cmdline()) else []
    return found


@dataclass(frozen=True)
class Footprint:
    """Leaves out the few children for large bodies, which start on demand and stay, with two pipes each."""

    mebibytes: int
    threads: int
    children: int
    descriptors: int
    scratch_files: int

    @classmethod
    def of(cls, process, scratch):
        offloads = len(offload_children(process))
        assert offloads <= 4
        return cls(
            process.memory_info().rss >> 20,
            process.num_threads() - offloads,
            len(process.children(recursive=True)) - offloads,
            process.num_fds() - 2 * offloads,
            len(list(scratch.iterdir())),
        )

    def grown_since(self, settled):
        spare = {"mebibytes": _SPARE_MEBIBYTES, "threads": _SPARE_THREADS, "descriptors": _SPARE_DESCRIPTORS}
        return [
            f"leak: {name} went from {before} to {now}"
            for name, before in vars(settled).items()
            if (now := getattr(self, name)) > before + spare.get(name, 0)
        ]
