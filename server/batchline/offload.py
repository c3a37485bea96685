"""Child processes for work that would hold the event loop, as parsing or writing a large JSON body does.

A thread would not do, since no JSON library releases the GIL. A child is started when all the others are
busy, and ends when its standard input closes, so that none outlives the server.
"""

import asyncio
import copyreg
import logging
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import MappingProxyType
from typing import IO, Any, TypeVar

from batchline.allocator import reuse_large_blocks
from batchline_batching.cpus import usable_cpus
from batchline_protos.errors import BatchlineError, TooLargeError, UnavailableError

log = logging.getLogger("batchline")

Result = TypeVar("Result")

# Each may take several times the size of a body while it parses.
_MAX_CHILDREN = 4
_PIPE_BYTES = 1 << 20
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from batchline.offload import serve; serve()"


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {MappingProxyType: lambda proxy: (dict, (dict(proxy),))}


def _write(pipe: IO[bytes], message: object) -> None:
    """Pickle passes large bytes and arrays to and from a file without copying them."""
    _Pickler(pipe, pickle.HIGHEST_PROTOCOL).dump(message)
    pipe.flush()


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # Over the user's allowance, smaller pipes are only slower.
                for pipe in (self._requests, self._replies):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def call(self, work: Callable[[], object]) -> Any:
        _write(self._requests, work)
        return pickle.load(self._replies)

    def end(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


class Offload:
    """Each of its threads waits on one child."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(min(usable_cpus(), _MAX_CHILDREN), "batchline-offload")
        self._lock = threading.Lock()
        self._idle: list[_Child] = []

    async def run(self, work: Callable[[], Result]) -> Result:
        """`work` must pickle, and be safe to run twice. The child imports its module, so that should be
        light. Cancelling drops work that has not begun."""
        outcome = await asyncio.get_running_loop().run_in_executor(self._threads, self._call, work)
        if isinstance(outcome, Exception):
            raise outcome
        result: Result = outcome
        return result

    def _call(self, work: Callable[[], object]) -> Any:
        for is_retry in (False, True):
            child = None
            try:
                with self._lock:
                    child = self._idle.pop() if self._idle and not is_retry else None
                child = child or _Child()
                outcome = child.call(work)
            except BaseException as error:
                if child:
                    child.end()
                if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                    raise
                log.warning("a process that reads and writes large bodies failed: %r", error)
            else:
                self._idle.append(child)
                return outcome
        return UnavailableError("the process that reads and writes large bodies failed, and so did a new one")


def serve() -> None:
    """The child's main program. It ignores the signals that stop the server, which needs it to drain."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    reuse_large_blocks()
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            _write(replies, _attempt(pickle.load(requests)))


def _attempt(work: Callable[[], object]) -> object:
    try:
        return work()
    except BatchlineError as error:
        return error.with_traceback(None)
    except MemoryError:
        return TooLargeError("the body does not fit in the server's memory")
    except Exception:
        return RuntimeError(f"in a child process:\n{traceback.format_exc()}")
