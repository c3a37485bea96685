"""Rounds of traffic against one server, with each fault once in every round.

The seed settles what each caller asks, and where in a round each fault begins. How they interleave is up to
the machine.
"""

import asyncio
import time
from collections import Counter
from contextlib import closing
from random import Random

import psutil
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from tests.faults.footprint import Footprint
from tests.faults.ledger import Ledger
from tests.faults.mischief import Mischief, until
from tests.faults.models import write_repository
from tests.faults.traffic import FORMS, Traffic
from tests.servers import BATCHLINE, ROOT, Server

_LOOK_SECONDS = 0.05


class SeededRun:
    def __init__(self, folder, models, faults, *flags, forms=FORMS, command=BATCHLINE, patience_seconds=90):
        self.ledger = Ledger()
        self.footprints = []
        """After each round."""
        self._folder = folder
        self._models = models
        self._faults = faults
        self._forms = forms
        self._flags = [*flags, *(f"--load-model={model}" for model in models)]
        self._command = command
        self._patience_seconds = patience_seconds

    def problems(self, seed, count, rounds):
        """Runs, and stops at the first sign of trouble. What the server holds settles in the first third."""
        folders = [self._folder / name for name in ("models", "faults", "scratch")]
        for folder in folders:
            folder.mkdir()
        repository, device_faults, self._scratch = folders
        write_repository(repository)
        self._server = Server(
            repository,
            *("--model-control-mode", "explicit", "--stall-seconds", 5, *self._flags),
            command=self._command,
            cwd=ROOT,
            PYTHONPATH=str(ROOT / "tests/workers/accelerated/faulty"),
            FAULTS=str(device_faults),
            TMPDIR=str(self._scratch),
        )
        with closing(self._server):
            self._traffic = Traffic(self._server, self.ledger, self._models, self._forms)
            self._mischief = Mischief(self._server, repository, device_faults, self.ledger, self._traffic)
            try:
                uvloop.run(self._watch(self._rounds(seed, count, rounds)))
                self.counted = self._counted()
                self.batch_sizes = {model: self._server.batch_sizes(model) for model in self._models}
            finally:
                self.log = self._server.log
                (self._folder / "server.log").write_text(self.log)
        return self.ledger.problems or self._miscounts()

    async def _watch(self, work):
        working = asyncio.create_task(work)
        while not (working.done() or self.ledger.problems):
            await asyncio.wait([working], timeout=_LOOK_SECONDS)
            self.ledger.look_for_missing(self._patience_seconds)
        if working.done():
            working.result()

    async def _rounds(self, seed, count, rounds):
        for number in range(rounds):
            first, last = self.ledger.asked, count * (number + 1) // rounds
            await asyncio.gather(
                self._traffic.flow(f"{seed} {number}", last),
                *(self._fault(each, Random(f"{seed} {number} {each}"), first, last) for each in self._faults),
            )
            await self._come_to_rest()
            self.footprints.append(self._footprint())
        deadline = time.monotonic() + self._patience_seconds / 3
        settled = self.footprints[(rounds - 1) // 3]
        await until(lambda: not self._footprint().grown_since(settled) or time.monotonic() > deadline)
        self.ledger.problems += self._footprint().grown_since(settled)

    async def _fault(self, fault, random, first, last):
        start = first + 0.7 * random.random() * (last - first)
        while self.ledger.asked < start:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)
        try:
            await asyncio.wait_for(self._mischief.commit(fault, random), 2 * self._patience_seconds)
        except TimeoutError:
            self.ledger.problems.append(f"stuck: the fault {fault} had no effect, or no end")

    async def _come_to_rest(self):
        """Every shape that the device takes has its process, and every connection has been let go."""

        def is_compiled():
            return [rung["state"] for rung in self._mischief.device_placement()["shapes"]] == ["ready"] * 2

        def has_no_callers():
            connections = psutil.Process(self._server.process.pid).net_connections("tcp")
            return all(each.status == psutil.CONN_LISTEN for each in connections)

        async with asyncio.timeout(self._patience_seconds):
            if "device" in self._models:
                await until(is_compiled, lambda: self._traffic.ask("device", rows=4))
            await until(has_no_callers)

    def _footprint(self):
        return Footprint.of(psutil.Process(self._server.process.pid), self._scratch)

    def _counted(self):
        counts = Counter()
        for family in text_string_to_metric_families(self._server.call("/metrics").body.decode()):
            for sample in family.samples:
                if sample.name == "batchline_requests_total":
                    counts[sample.labels["model"], sample.labels["outcome"]] += int(sample.value)
        return +counts

    def _miscounts(self):
        """Only a request whose end no caller saw may be counted any way, or not at all."""
        seen, unseen = Counter(), Counter()
        for (model, outcome), count in self.ledger.outcomes.items():
            steps = ("plain", "python") if model == "pipeline" else ()
            if outcome == "unknown":
                unseen.update(dict.fromkeys((model, *steps), count))
            elif outcome == "success":
                seen.update({(each, outcome): count for each in (model, *steps)})
            else:
                seen[model, outcome] += count
                unseen.update(dict.fromkeys(steps if outcome != "invalid" else (), count))
        problems = [f"miscounted: {count} too few of {key}" for key, count in (seen - self.counted).items()]
        surplus = Counter(model for model, _ in (self.counted - seen).elements())
        return problems + [
            f"miscounted: {count} too many for {key!r}" for key, count in (surplus - unseen).items()
        ]
