"""One server process, from listening to exit."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Coroutine, Sequence
from typing import Any

from uvicorn.loops.auto import auto_loop_factory

from batchline.announcement import announce
from batchline.grpc.grpcio_server import GrpcioServer
from batchline.grpc.methods import method_table
from batchline.models.profiles import ProfileStore
from batchline.models.registry import Registry
from batchline.models.source import ModelSource
from batchline.options import ServerOptions
from batchline.rest.server import RestServer
from batchline.telemetry.logs import one_line
from batchline.telemetry.tracing import Tracing
from batchline_batching.cpus import usable_cpus
from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")

# After the drain is given up, how long the last refusals get to leave and running batches to end.
_LAST_SECONDS = 2


def run_loop(main: Coroutine[None, None, None]) -> None:
    """Runs on uvloop where that exists."""
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(main)


async def check_models(sources: Sequence[ModelSource]) -> None:
    """Raises SetupError unless every model loads."""
    registry = Registry(sources, usable_cpus())
    await registry.load_all()
    await registry.close()
    for name in registry.models:
        print(f"{one_line(name)}: ok")
    if registry.failed:
        raise SetupError(f"these models can't be served: {', '.join(sorted(registry.failed))}")


async def serve_models(
    sources: Sequence[ModelSource], options: ServerOptions, tracing: Tracing | None
) -> None:
    """Returns after SIGINT or SIGTERM. Raises SetupError if nothing can be served."""
    first_signal, second_signal = _watch_signals()
    registry = Registry(sources, usable_cpus(), tracing, ProfileStore() if options.live_profiling else None)
    # Listening comes first, so that probes are answered while models load.
    rest = RestServer(registry, options)
    grpc = GrpcioServer(method_table(registry, options), options)
    await asyncio.gather(rest.start(), grpc.start())
    log.info("listening on %s for HTTP and %s for gRPC", rest.url, grpc.address)

    loading = asyncio.create_task(registry.load_all())
    await _first_of(loading, first_signal)
    try:
        if loading.done():
            loading.result()
            # Nothing made so far is garbage, and each full collection would otherwise visit it all.
            gc.freeze()
            announce(registry, rest.url)
            await first_signal
            log.info("stopping: finishing accepted requests; signal again to drop them")
    finally:
        registry.stopping.set()
        draining = asyncio.gather(rest.drain(), grpc.drain())
        await _first_of(draining, second_signal, timeout=options.drain_seconds)
        closing = asyncio.create_task(registry.close())
        remaining = asyncio.gather(draining, closing, loading, return_exceptions=True)
        await _first_of(remaining, timeout=_LAST_SECONDS)
        if tracing:
            tracing.close()
    if not remaining.done():
        # A thread can't be interrupted, and the interpreter would wait for it.
        log.warning("exiting without waiting any longer for a model or a caller")
        os._exit(0)


def _watch_signals() -> tuple[asyncio.Future[None], asyncio.Future[None]]:
    loop = asyncio.get_running_loop()
    first, second = loop.create_future(), loop.create_future()

    def on_signal() -> None:
        if not second.done():
            (second if first.done() else first).set_result(None)

    for number in (signal.SIGINT, signal.SIGTERM):
        # The loop's own add_signal_handler doesn't exist on Windows.
        signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(on_signal))
    return first, second


async def _first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> None:  # noqa: ASYNC109
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
