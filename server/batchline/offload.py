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
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import IO, Any, TypeVar

from batchline.allocator import reuse_large_blocks
from batchline_batching.cpus import usable_cpus
from batchline_protos.errors import BatchlineError, TooLargeError, UnavailableError
from batchline_workers.memory import limit_growth

log = logging.getLogger("batchline")

Result = TypeVar("Result")

# Each may take several times the size of a body while it parses.
_MAX_CHILDREN = 4
_PIPE_BYTES = 1 << 20
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from batchline.offload import serve; serve()"


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {
        MappingProxyType: lambda proxy: (dict, (dict(proxy),)),
        memoryview: lambda view: (bytes, (pickle.PickleBuffer(view.toreadonly()),)),
    }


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


async def in_thread(threads: Executor | None, work: Callable[[], Result]) -> Result:
    """Cancelling lets go of the work at once. The executor would keep it, and its body, until its turn."""
    held = [work]
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, lambda: held[0]())
    finally:
        held.clear()


class Offload:
    """Each of its threads waits on one child."""

    def __init__(self, max_waiting_bytes: int) -> None:
        self._max_waiting_bytes = max_waiting_bytes
        self._waiting_bytes = 0
        self._threads = ThreadPoolExecutor(min(usable_cpus(), _MAX_CHILDREN), "batchline-offload")
        self._lock = threading.Lock()
        self._idle: list[_Child] = []

    async def parse(self, work: Callable[[], Result], nbytes: int) -> Result:
        """As `run`, for a body of that size. Raises UnavailableError if too many bytes are waiting."""
        most = self._max_waiting_bytes
        if self._waiting_bytes and self._waiting_bytes + nbytes > most:
            raise UnavailableError(f"over {most} bytes are waiting to be parsed (--max-upload-bytes)")
        self._waiting_bytes += nbytes
        try:
            return await self.run(work)
        finally:
            self._waiting_bytes -= nbytes

    async def run(self, work: Callable[[], Result]) -> Result:
        """`work` must pickle, and be safe to run twice. The child imports its module, so that should be
        light. Cancelling drops work that has not begun."""
        outcome = await in_thread(self._threads, partial(self._call, work))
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
    limit_growth()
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
