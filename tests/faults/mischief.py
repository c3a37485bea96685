"""The faults of the seeded run. Each lasts until its effect has been seen, and the server has recovered."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack

import psutil

from tests.faults import grpc
from tests.faults.footprint import offload_children
from tests.faults.models import PYTHON_QUEUE, publish_plain
from tests.faults.traffic import FLAWS

_POLL_SECONDS = 0.02
_UNREAD_ROWS = 400_000
"""Their reply is more than the sockets' buffers hold."""


async def until(condition, meanwhile=None):
    """The condition may block. The run's own patience bounds the wait."""
    while not await asyncio.to_thread(condition):
        await asyncio.gather(asyncio.sleep(_POLL_SECONDS), *([meanwhile()] if meanwhile else []))


class Mischief:
    def __init__(self, server, repository, device_faults, ledger, traffic):
        self._server = server
        self._repository = repository
        self._device_faults = device_faults
        self._ledger = ledger
        self._traffic = traffic
        self._turns = defaultdict(asyncio.Lock)
        """Faults overlap, unless one would undo the other."""

    async def commit(self, fault, random):
        await getattr(self, fault)(random)
        self._ledger.seen[fault] += 1

    async def bad_requests(self, random):
        for flaw in FLAWS:
            await self._provoke(flaw, "plain", random)

    async def worker_raises(self, random):
        await self._provoke("raises", "python", random)

    async def worker_exits(self, random):
        async with self._turns["python"]:
            await self._provoke("exits", "python", random)

    async def worker_hangs(self, random):
        async with self._turns["python"]:
            await self._provoke("hangs", "python", random)

    async def worker_killed(self, random):
        async with self._turns["python"]:
            worker = await self._python_process()
            asking = asyncio.gather(*(self._traffic.ask("python", form) for form in grpc.FORMS))
            await self._traffic.ask("python")
            worker.kill()
            await asking
            await self._outlive(worker)

    async def worker_frozen_and_flooded(self, random):
        async with self._turns["python"]:
            worker = await self._python_process()
            with self._ledger.excusing("freeze"), self._ledger.excusing("flood"):
                worker.suspend()
                forms = random.choices(["json", "binary", "fastapi", *grpc.FORMS], k=2 * PYTHON_QUEUE)
                await asyncio.gather(*(self._traffic.ask("python", form) for form in forms))
                await self._outlive(worker)

    async def offload_killed(self, random):
        await self._traffic.ask_large()
        child = random.choice(offload_children(psutil.Process(self._server.process.pid)))
        asking = asyncio.ensure_future(self._traffic.ask_large())
        child.kill()
        await asking
        # A dead child is found when it is next wanted, which takes as many requests at once as there are.
        await until(
            lambda: not child.is_running(),
            lambda: asyncio.gather(*(self._traffic.ask_large() for _ in range(4))),
        )

    async def device_fails(self, random):
        fault = self._device_faults / random.choice(["gone", "crash"])

        def ask():
            return self._traffic.ask("device")

        fault.touch()
        await until(lambda: self.device_placement()["fallback"]["active"], ask)
        await ask()
        fault.unlink()
        await until(lambda: not self.device_placement()["fallback"]["active"], ask)
        await ask()
        # This also resets the pause before a device is tried again, which doubles each time.
        await self._reload("device")

    async def plain_updated(self, random):
        for _ in range(3):
            self._ledger.newest_factor += 1
            publish_plain(self._repository, self._ledger.newest_factor)
            await self._reload("plain")
            self._ledger.oldest_factor = self._ledger.newest_factor
            await self._traffic.ask("plain")

    async def python_reloaded(self, random):
        async with self._turns["python"]:
            worker = await self._python_process()
            await self._reload("python")
            await self._outlive(worker)

    async def pipeline_reloaded(self, random):
        await self._reload("pipeline")

    async def callers_vanish(self, random):
        """They leave once a request that was sent after theirs has been answered, or at once."""
        for form in ("json", "fastapi", "binary", "v1", *grpc.FORMS):
            for model in ("plain", "python", "pipeline"):
                async with self._traffic.caller(form) as caller:
                    is_grpc = form in grpc.FORMS
                    for _ in range(3 if is_grpc else 1):
                        caller.ask(self._ledger.ask(model, form))
                    if random.random() < 0.5:
                        await self._traffic.ask("plain")
                    if is_grpc and random.random() < 0.5:
                        caller.cancel_calls()
                        await caller.ask(self._ledger.ask("plain", form))

    async def callers_stall(self, random):
        """Some stop halfway through a request, and one reads none of its reply."""
        async with AsyncExitStack() as stack:
            forms = ["json", "fastapi", "raw", "binary"]
            *halting, deaf = [await stack.enter_async_context(self._traffic.caller(form)) for form in forms]
            for caller, form in zip(halting, forms, strict=False):
                caller.ask_by_half(self._ledger.ask("plain", form))
            deaf.transport.pause_reading()
            deaf.ask(self._ledger.ask("plain", "binary", _UNREAD_ROWS))
            await asyncio.gather(halting[0].closed, halting[1].closed)

    def device_placement(self):
        return self._server.call("/v2/models/device/placement").json

    async def _provoke(self, flaw, model, random):
        """A flood may get in first, and refuse it for another reason."""
        seen = self._ledger.seen
        before = seen[f"refusal: {flaw}"]
        while seen[f"refusal: {flaw}"] == before:
            await self._traffic.ask(model, random.choice(["json", "binary", *grpc.FORMS]), flaw=flaw)

    async def _python_process(self):
        await self._traffic.ask("python")
        pid = int((self._repository / "python/pid").read_text())
        (process,) = [each for each in psutil.Process(self._server.process.pid).children() if each.pid == pid]
        return process

    async def _outlive(self, worker):
        await until(lambda: not worker.is_running(), lambda: self._traffic.ask("python"))
        await self._traffic.ask("python")

    async def _reload(self, model):
        reply = await asyncio.to_thread(self._server.call, f"/v2/repository/models/{model}/load", b"")
        assert reply.status == 200, reply.body
