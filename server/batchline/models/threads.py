"""The blocking parts of loading and unloading."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")


def on_own_thread(work: Callable[[], Value]) -> asyncio.Future[Value]:
    """Unlike a pool, this never waits behind a load that hangs, and never keeps the process from exiting."""
    outcome: Future[Value] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="loader", daemon=True).start()
    return asyncio.wrap_future(outcome)
