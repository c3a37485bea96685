"""One server process, from listening to exit."""

import asyncio
import atexit
import gc
import logging
import os
import signal
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from uvicorn.loops.auto import auto_loop_factory

from batchline.access.gate import Gate
from batchline.access.origins import is_loopback
from batchline.allocator import reuse_large_blocks
from batchline.announcement import announce
from batchline.dialects.amdinfer.service import AmdinferService
from batchline.grpc.methods import method_table
from batchline.grpc.transports import grpc_server
from batchline.listening import Listener
from batchline.models.catalog import Catalog
from batchline.models.control import Control
from batchline.models.loader import Loader
from batchline.models.profiles import ProfileStore
from batchline.models.registry import Registry
from batchline.models.watching import Watcher
from batchline.offload import Offload
from batchline.options import ServerOptions
from batchline.rest.app import build_app, build_metrics_app
from batchline.rest.handler import RestService
from batchline.rest.server import RestServer
from batchline.telemetry.logs import one_line
from batchline.telemetry.tracing import Tracing
from batchline_batching.cpus import usable_cpus
from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")

# After the drain is given up, how long the last refusals get to leave and running batches to end.
_LAST_SECONDS = 2
_YOUNG_OBJECTS = 10_000


def run_loop(main: Coroutine[None, None, None]) -> None:
    """Runs on uvloop where that exists."""
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(main)


async def check_models(
    paths: Sequence[Path], overrides: Mapping[str, object], options: ServerOptions
) -> None:
    """Raises SetupError unless every model loads."""
    registry = Registry()
    loader = Loader(registry, usable_cpus())
    try:
        await Catalog(loader, paths, overrides).load_at_start(options.load_model)
    finally:
        await loader.close()
    for name in registry.entries:
        if name in registry.models:
            print(f"{one_line(name)}: ok")
    _require_no_failure(registry)


def _require_no_failure(registry: Registry) -> None:
    if failed := sorted(name for name, entry in registry.entries.items() if entry.reason):
        raise SetupError(f"these models can't be served: {', '.join(failed)}")


async def serve_models(
    paths: Sequence[Path], overrides: Mapping[str, object], options: ServerOptions, tracing: Tracing | None
) -> None:
    """Returns after SIGINT or SIGTERM. Raises SetupError if nothing can be served."""
    first_signal, second_signal = _watch_signals()
    profiles = ProfileStore() if options.live_profiling else None
    registry = Registry(tracing, profiles)
    gate = Gate(options, registry.unrouted)
    loader = Loader(registry, usable_cpus(), profiles.keep if profiles else None)
    catalog = Catalog(loader, paths, overrides)
    control = Control(catalog, allowed=options.model_control_mode == "explicit")
    registry.may_be_empty = control.allowed or options.watches
    watcher = Watcher(catalog) if options.watches else None
    # Listening comes first, so that probes are answered while models load.
    rest, listeners = _listeners(control, gate, options)
    await asyncio.gather(*(listener.start() for listener in listeners))
    log.info("listening on %s", " and ".join(listener.description for listener in listeners))
    if not (is_loopback(options.host) or gate.keys.required or options.tls_client_ca):
        log.warning("anyone who can reach this host can use the server; --api-key would prevent that")

    # Nothing made so far is garbage, and each full collection would otherwise visit it all. Models come
    # later, as one that was frozen could never be freed.
    gc.freeze()
    loading = asyncio.create_task(catalog.load_at_start(options.load_model))
    tasks = [loading, asyncio.create_task(gate.keys.follow_file(until=registry.stopping))]
    tasks += [asyncio.create_task(watcher.run(options.watch_seconds))] if watcher else []
    await _first_of(loading, first_signal)
    try:
        if loading.done():
            loading.result()
            if options.exit_on_error:
                _require_no_failure(registry)
            # Requests in flight pass the default threshold all the time, and are freed without its help.
            gc.set_threshold(_YOUNG_OBJECTS)
            reuse_large_blocks()
            announce(registry, rest.url, needs_key=gate.keys.required)
            # Ctrl-C comes from a person, and no balancer needs time to notice it.
            grace_seconds = options.grace_seconds if await first_signal == signal.SIGTERM else 0
            log.info("stopping: finishing accepted requests; signal again to drop them")
            registry.leaving = True
            rest.retire()
            await _first_of(second_signal, timeout=grace_seconds)
    finally:
        registry.leaving = True
        registry.stopping.set()
        draining = asyncio.gather(*(listener.drain() for listener in listeners))
        await _first_of(draining, second_signal, timeout=options.drain_seconds)
        closing = asyncio.create_task(loader.close())
        remaining = asyncio.gather(draining, closing, *tasks, return_exceptions=True)
        await _first_of(remaining, timeout=_LAST_SECONDS)
        if tracing:
            tracing.close()
    if not remaining.done():
        # A thread can't be interrupted, and the interpreter would wait for it.
        log.warning("exiting without waiting any longer for a model or a caller")
        atexit._run_exitfuncs()
        os._exit(0)


def _listeners(control: Control, gate: Gate, options: ServerOptions) -> tuple[RestServer, list[Listener]]:
    registry = control.registry
    amdinfer = AmdinferService(control)
    offload = Offload(options.max_upload_bytes)
    service = RestService(registry, options, offload)
    rest = RestServer(build_app(control, amdinfer, service), gate, options, options.http_port, service)
    listeners: list[Listener] = [rest]
    if not options.no_grpc:
        listeners.append(grpc_server(method_table(control, amdinfer, options, offload), gate, options))
    if options.metrics_port is not None:
        listeners.append(RestServer(build_metrics_app(registry), gate, options, options.metrics_port))
    return rest, listeners


def _watch_signals() -> tuple[asyncio.Future[int], asyncio.Future[int]]:
    """The first signal's number, and the second's."""
    loop = asyncio.get_running_loop()
    first, second = loop.create_future(), loop.create_future()

    def on_signal(number: int) -> None:
        if not second.done():
            (second if first.done() else first).set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        # The loop's own add_signal_handler doesn't exist on Windows.
        signal.signal(number, lambda came, _: loop.is_closed() or loop.call_soon_threadsafe(on_signal, came))
    return first, second


async def _first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> None:  # noqa: ASYNC109
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
