"""A whole run: find the server and the model, check each request once, then sweep."""

import asyncio
import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from itertools import zip_longest

from uvicorn.loops.auto import auto_loop_factory

from batchline.access.origins import is_loopback
from batchline.bench.address import Address, is_url, parse_url
from batchline.bench.caveats import shared_core_caveats, step_caveats
from batchline.bench.child import child_server
from batchline.bench.client import Client, Document, Failure, Outcome
from batchline.bench.inputs import Inputs
from batchline.bench.options import BenchOptions, Transport
from batchline.bench.rest_client import RestClient
from batchline.bench.results import Report
from batchline.bench.step import run_step
from batchline_batching.cpus import usable_cpus
from batchline_protos.datatypes import DATATYPES
from batchline_protos.errors import SetupError, shown
from batchline_protos.messages import Request

log = logging.getLogger("batchline")

_WANTED_OPEN_FILES = 65_536


@dataclass
class Benchmark:
    target: str
    """A URL, or a path to serve with `serve_flags`."""
    serve_flags: Sequence[str]
    headers: dict[str, str]
    inputs: Inputs
    options: BenchOptions
    report: Report | None = None
    """Holds the finished steps, even after an interruption."""
    interrupted_by: int | None = None

    def run(self) -> None:
        _allow_many_connections()
        with asyncio.Runner(loop_factory=auto_loop_factory()) as runner, suppress(asyncio.CancelledError):
            runner.run(self._run())

    async def _run(self) -> None:
        sweep = self.options.sweep()
        async with AsyncExitStack() as stack:
            self._cancel_on_signals(stack)
            asked, loaded = await self._addresses(stack)
            guide = self._connect(asked, stack)
            client = guide if loaded is asked else self._connect(loaded, stack)
            server = await _server_metadata(guide, asked)
            model = await self._model(guide, asked)
            requests = await self._requests(guide, model)
            transport = self.options.transport or _usual_transport(loaded, server)
            messages = [client.encode(model, each, binary=transport != "json") for each in requests]
            await self._check(client, messages)
            self.report = report = Report(
                url=str(loaded),
                server=f"{server.get('name', '')} {server.get('version', '')}".strip(),
                model=model,
                transport=transport,
                inputs=list(map(_described, requests)),
            )
            try:
                for number, load in enumerate(sweep, 1):
                    log.info("step %d of %d: %s", number, len(sweep), load)
                    step = await run_step(client, model, messages, load, self.options)
                    report.steps.append(step)
                    report.warnings += [f"{load}: {caveat}" for caveat in step_caveats(step)]
                    if step.server_lost:
                        break
            finally:
                if is_loopback(loaded.host):
                    report.warnings += shared_core_caveats(report.steps, usable_cpus())

    async def _addresses(self, stack: AsyncExitStack) -> tuple[Address, Address]:
        """Where to ask about the model, and where to send the load. Only REST offers a sample."""
        transport = self.options.transport
        if not is_url(self.target):
            log.info("starting a server for %s", self.target)
            rest, grpc = await stack.enter_async_context(
                child_server(self.target, self.serve_flags, self.headers)
            )
            return rest, grpc if transport == "grpc" else rest
        address = parse_url(self.target, self.headers)
        if transport and address.is_grpc != (transport == "grpc"):
            scheme = "http" if address.is_grpc else "grpc"
            raise SetupError(f"--transport {transport} needs the server's {scheme}:// URL, not {address}")
        return address, address

    def _connect(self, address: Address, stack: AsyncExitStack) -> Client:
        client: Client
        if address.is_grpc:
            from batchline.bench.grpc_client import GrpcClient

            client = GrpcClient(address, self.options.timeout_seconds)
        else:
            client = RestClient(address, self.options.timeout_seconds)
        stack.push_async_callback(client.close)
        return client

    async def _model(self, client: Client, address: Address) -> str:
        names = {self.options.model or "", address.model} - {""} or await client.model_names()
        if len(names) == 1:
            return names.pop()
        if address.model:
            raise SetupError("--model and the URL name different models; give one of them")
        found = f"has the models {shown(sorted(names))}" if names else "lists no model"
        raise SetupError(f"the server {found}; name one with --model")

    async def _requests(self, client: Client, model: str) -> list[Request]:
        metadata = await client.model_metadata(model)
        if isinstance(metadata, Failure):
            raise SetupError(f"the server does not describe model {model!r}: {metadata}")
        return self.inputs.requests(metadata, await client.sample(model))

    async def _check(self, client: Client, messages: Sequence[bytes]) -> None:
        outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        for message, given in zip_longest(messages, self.inputs.given):
            client.send(message, outcomes.put_nowait)
            if isinstance(outcome := await outcomes.get(), Failure):
                if given is not None:
                    raise SetupError(f"the request from {shown(given)} failed: {outcome}")
                hint = "" if outcome.is_unanswered else "; --shape or --input gives another"
                raise SetupError(f"a made-up request failed: {outcome}{hint}")

    def _cancel_on_signals(self, stack: AsyncExitStack) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        def interrupt(number: int, _: object) -> None:
            self.interrupted_by = number
            loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, interrupt))


async def _server_metadata(client: Client, address: Address) -> Document:
    """A gateway may pass on only the models' routes, so this need not exist."""
    metadata = await client.server_metadata()
    if not isinstance(metadata, Failure):
        return metadata
    if metadata.is_unanswered:
        raise SetupError(f"{address} can't be reached: {metadata}; check the URL, and that the server runs")
    if metadata.kind in ("401", "UNAUTHENTICATED"):
        raise SetupError(f"{address} wants a key: {metadata}; give --header 'Authorization: Bearer KEY'")
    return {}


def _usual_transport(address: Address, server: Document) -> Transport:
    if address.is_grpc:
        return "grpc"
    return "binary" if "binary_tensor_data" in str(server.get("extensions")) else "json"


def _described(request: Request) -> dict[str, str]:
    return {name: f"{DATATYPES[each.dtype]} {list(each.shape)}" for name, each in request.inputs.items()}


def _allow_many_connections() -> None:
    """The usual limit of 1,024 open files is too low. A server started here inherits the new one."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
