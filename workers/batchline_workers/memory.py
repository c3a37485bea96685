"""How much memory one request may take."""

import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 32 << 30


@cache
def usable_bytes() -> int:
    """The machine's memory, or the container's if that is less."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if sys.platform != "win32" else _ASSUMED_BYTES]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(sizes)


def max_tensor_bytes() -> int:
    """Whatever makes or sends a tensor holds another one or two of its size."""
    return usable_bytes() // 4


def limit_growth() -> None:
    """On Linux, makes allocations fail once this process has grown by half of the memory."""
    if sys.platform == "linux":
        import resource

        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = data_pages * mmap.PAGESIZE + usable_bytes() // 2
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
