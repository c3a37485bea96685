"""The callers of the seeded run. Each keeps to one model, so that a model in trouble holds up no other's."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

from tests.faults import grpc, rest

FORMS = (*rest.FORMS, *grpc.FORMS)
FLAWS = ("misshapen", "torn", "misaddressed", "hasty")

_AT_ONCE = {"json": 4, "fastapi": 1, "binary": 2, "v1": 1, "raw": 4, "typed": 2, "stream": 4}
_CROWDS = {"plain": 4, "padded": 2}
"""The models that have this many times the callers of the others."""
_FLAWED_SHARE = 0.02
_LARGE_SHARE = 0.002
_LARGE_ROWS = 8000
"""As JSON, enough for a child process to read and write it."""


class Traffic:
    def __init__(self, server, ledger, models, forms):
        self._server = server
        self._ledger = ledger
        self._models = models
        self._at_once = {form: count for form, count in _AT_ONCE.items() if form in forms}

    @asynccontextmanager
    async def caller(self, form):
        is_grpc = form in grpc.FORMS
        kind = grpc.GrpcCaller if is_grpc else rest.RestCaller
        _, caller = await asyncio.get_running_loop().create_connection(
            lambda: kind(self._ledger), "127.0.0.1", self._server.grpc_port if is_grpc else self._server.port
        )
        try:
            yield caller
        finally:
            caller.vanish()

    async def ask(self, model, form="json", rows=1, flaw=None):
        """One request, on a connection of its own."""
        async with self.caller(form) as caller:
            await caller.ask(self._ledger.ask(model, form, rows, flaw))

    async def ask_large(self):
        await self.ask("plain", "large json", _LARGE_ROWS)

    async def flow(self, seed, until):
        """Every caller asks at least once, and then until that many have been asked in all."""
        async with AsyncExitStack() as connections:
            askers = []
            for model in self._models:
                for form, count in self._at_once.items():
                    for place in range(count * _CROWDS.get(model, 1)):
                        if form in rest.FORMS or not place:
                            caller = await connections.enter_async_context(self.caller(form))
                        askers.append((caller, model, form, Random(f"{seed} {model} {form} {place}")))
            await asyncio.gather(self.ask_large(), *(self._keep_asking(*each, until) for each in askers))

    async def _keep_asking(self, caller, model, form, random, until):
        ledger = self._ledger
        await caller.ask(ledger.ask(model, form))
        while ledger.asked < until:
            lot = random.random()
            if lot < _FLAWED_SHARE:
                await caller.ask(ledger.ask(model, form, flaw=random.choice(FLAWS)))
            elif lot > 1 - _LARGE_SHARE and (model, form) == ("plain", "json"):
                await self.ask_large()
            else:
                rows = 1 if lot < 0.6 and model != "padded" else random.randint(2, 6)
                await caller.ask(ledger.ask(model, form, rows))
