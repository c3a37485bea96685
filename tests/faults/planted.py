"""`python -m tests.faults.planted FAULT serve ...` is Batchline with a fault for the seeded run to find."""

import itertools
import os
import sys

from batchline.cli.main import main
from batchline.rest.direct import DirectConnection
from batchline.telemetry.observer import ModelObserver
from batchline_batching.assembly import Assembler

kept = []


def cross_rows(run_rows, *arguments):
    return run_rows(*arguments)[::-1]


def drop_reply(send, *arguments):
    pass


def double_reply(send, *arguments):
    send(*arguments)
    send(*arguments)


def count_twice(answered, *arguments):
    answered(*arguments)
    answered(*arguments)


def leak(send, *arguments):
    kept.append((os.dup(0), b"x" * (4 << 20)))
    send(*arguments)


FAULTS = {
    cross_rows: (Assembler, "run_rows"),
    drop_reply: (DirectConnection, "_send"),
    double_reply: (DirectConnection, "_send"),
    count_twice: (ModelObserver, "answered"),
    leak: (DirectConnection, "_send"),
}


def plant(name):
    """It strikes at one call in twenty."""
    fault = globals()[name]
    sound, calls = getattr(*FAULTS[fault]), itertools.count(1)
    setattr(*FAULTS[fault], lambda *given: sound(*given) if next(calls) % 20 else fault(sound, *given))


if __name__ == "__main__":
    plant(sys.argv.pop(1))
    main()
