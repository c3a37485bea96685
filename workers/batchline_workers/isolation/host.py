"""The child's side: loads the worker, and runs its batches until the server hangs up."""

import ctypes
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import ExitStack, closing, suppress

from batchline_protos.errors import BatchlineError, SetupError
from batchline_protos.messages import Batch
from batchline_workers.isolation.channel import Channel, Frame, encode
from batchline_workers.isolation.output import RecordWriter, log, mark_loaded
from batchline_workers.isolation.protocol import CLOSE_SECONDS, UnexpectedError, decode_batch, encode_result
from batchline_workers.worker import Worker

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, server_pid: int, log_level: int) -> None:
    _end_with(server_pid)
    for number in (signal.SIGINT, signal.SIGTERM):
        # A service manager signals every process at once, but the server has yet to drain. A handler, unlike
        # SIG_IGN, doesn't pass to the programs that a worker starts.
        signal.signal(number, lambda *_: None)
    logging.basicConfig(level=log_level, format="%(message)s", handlers=[RecordWriter()], force=True)
    with closing(Channel(socket.socket(fileno=descriptor))) as control:
        if sys.platform != "win32":
            # A copy in a forked process would hide this one's death.
            os.register_at_fork(after_in_child=control.close)
        _host(control, server_pid)


def _end_with(server_pid: int) -> None:
    """Only the kernel can end a process that is stuck with the GIL. Others end when their channel does."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != server_pid:
            sys.exit("the server has already ended")


def _host(control: Channel, server_pid: int) -> None:
    with ExitStack() as on_exit:
        try:
            assignment, _ = control.receive()
            worker = assignment.worker(assignment.path, assignment.options, *assignment.arguments)
            on_exit.callback(worker.close)
            facts = worker.load()
            lane_count = assignment.lane_count(facts)
            loaded = encode(facts)
        except (Exception, SystemExit) as error:
            log.debug("loading failed", exc_info=True)
            declared = isinstance(error, BatchlineError)
            control.send(encode(error if declared else SetupError(f"{type(error).__name__}: {error}")))
            return
        mark_loaded()
        with suppress(OSError):
            control.send(loaded)
            first, *others = (control.offer_channel(server_pid) for _ in range(lane_count))
            threads = [threading.Thread(target=_serve, args=(worker, channel)) for channel in others]
            for thread in [*threads, threading.Thread(target=_await_dismissal, args=(control,))]:
                thread.start()
                on_exit.callback(thread.join)
            # So a worker with one lane runs where it loaded, and keeps what it set for that thread.
            _serve(worker, first)
            return
        _limit_closing()


def _await_dismissal(control: Channel) -> None:
    with suppress(OSError):
        control.receive()
    _limit_closing()


def _limit_closing() -> None:
    """The server may no longer be there to kill a worker that won't close."""
    faulthandler.dump_traceback_later(CLOSE_SECONDS, exit=True)


def _serve(worker: Worker, channel: Channel) -> None:
    with closing(channel), suppress(OSError):
        while True:
            _serve_one(worker, channel)


def _serve_one(worker: Worker, channel: Channel) -> None:
    batch = decode_batch(*channel.receive())
    channel.acknowledge()
    channel.send(_answer(worker, batch))


def _answer(worker: Worker, batch: Batch) -> Frame:
    try:
        try:
            return encode_result(worker.run(batch))
        except BatchlineError as error:
            return encode(error)
    except BaseException as error:  # Also a worker's `sys.exit`, and an answer that can't be pickled.
        return encode(UnexpectedError(type(error).__name__, traceback.format_exc()))
