"""Starting, pinning and stopping the programs that the benchmark runs."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import BenchmarkError

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]

_STOP_TIMEOUT_S = 10


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    variables: Mapping[str, str] = field(default_factory=dict)

    def pinned_to(self, core: int | None) -> "Command":
        return self if core is None else Command(["taskset", "-c", core, *self.words], self.variables)

    def output(self, timeout_s: float | None = None) -> str:
        """Runs to the end and returns what was printed."""
        try:
            return subprocess.run(
                self._arguments,
                env=self._environment,
                capture_output=True,
                text=True,
                timeout=timeout_s,
                check=True,
            ).stdout
        except subprocess.CalledProcessError as error:
            raise BenchmarkError(f"{' '.join(self._arguments[:8])} failed: {error.stderr}") from error
        except subprocess.TimeoutExpired as error:
            raise BenchmarkError(f"{' '.join(self._arguments[:8])} took over {timeout_s} s") from error

    @contextmanager
    def running(self, log: Path) -> Iterator[psutil.Popen]:
        """Runs in the background, and on leaving stops the process and all that it started."""
        with log.open("wb") as sink:
            # In a session of its own it misses Ctrl-C, and so is always stopped in order.
            process = psutil.Popen(
                self._arguments, env=self._environment, stdout=sink, stderr=sink, start_new_session=True
            )
        try:
            yield process
        finally:
            _stop(process)

    @property
    def _arguments(self) -> list[str]:
        return [str(word) for word in self.words]

    @property
    def _environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}


def resident_mib(process: psutil.Process) -> float:
    """The resident memory of a process and its descendants, added up."""
    return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]) / 2**20


def _stop(process: psutil.Popen) -> None:
    family = _session_members(process.pid)
    try:
        # Triton frees its shared memory only when asked politely.
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process.terminate()
            process.wait(_STOP_TIMEOUT_S)
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _session_members(leader_pid: int) -> list[psutil.Process]:
    """Unlike a list of children, this finds the workers of a server that has crashed."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if os.getsid(pid) == leader_pid:
                members.append(psutil.Process(pid))
    return members
