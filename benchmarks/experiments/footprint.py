"""How long the servers take to start, and how much memory they then hold."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.comparison import Effort
from benchmarks.dialects import Transport
from benchmarks.models import MLP
from benchmarks.peers.mosec import Mosec
from benchmarks.peers.triton import Triton
from benchmarks.processes import Command, resident_mib
from benchmarks.report import Report, Row
from benchmarks.servers import BATCHLINE, Batchline, Server, serving


def run(effort: Effort) -> Iterator[Report]:
    help_s = median(_time_help() for _ in range(effort.rounds))
    yield Report("Command line", [{"command": "batchline --help", "seconds": help_s}])
    rows = [_launch(server, effort.rounds) for server in (Batchline(), Mosec(), Triton())]
    yield Report("Launch to first answer with the MLP, and the memory of all processes then", rows)


def _time_help() -> float:
    started = time.monotonic()
    Command([BATCHLINE, "--help"]).output()
    return time.monotonic() - started


def _launch(server: Server, times: int) -> Row:
    starts_s, sizes_mib = [], []
    for _ in range(times):
        with serving(server, MLP, Transport.JSON) as running:
            starts_s.append(running.start_s)
            sizes_mib.append(resident_mib(running.process))
    return {"server": server.name, "start_s": median(starts_s), "rss_mib": median(sizes_mib)}
