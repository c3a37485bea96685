"""One step of a sweep: warm up, measure, and wait for what is still in flight."""

import asyncio
from collections.abc import Sequence

from batchline.bench.client import Client, Document, Failure
from batchline.bench.options import BenchOptions, Load
from batchline.bench.results import Step
from batchline.bench.tally import Tally
from batchline.bench.traffic import ClosedLoop, OpenLoop, Traffic


async def run_step(
    client: Client, model: str, messages: Sequence[bytes], load: Load, options: BenchOptions
) -> Step:
    """The load runs on from the warm-up with no break, so what is measured is its steady state."""
    traffic: Traffic
    if load.rate:
        traffic = OpenLoop(client.send, messages, load.rate, options.max_outstanding)
    else:
        traffic = ClosedLoop(client.send, messages, load.concurrency or 1)
    async with asyncio.TaskGroup() as tasks:
        traffic.start()
        try:
            if options.warmup_seconds:
                await asyncio.sleep(options.warmup_seconds)
                traffic.tally = Tally()
            before = tasks.create_task(client.statistics(model))
            await asyncio.sleep(options.seconds)
        finally:
            traffic.stop()
        traffic.tally.stop()
        after = tasks.create_task(client.statistics(model))
        await traffic.drained.wait()
    return traffic.tally.step(load, _mean_batch_size(before.result(), after.result()))


def _mean_batch_size(before: Document | Failure, after: Document | Failure) -> float | None:
    if isinstance(before, Failure) or isinstance(after, Failure):
        return None
    try:
        rows = _total(after, "inference_count") - _total(before, "inference_count")
        batches = _total(after, "execution_count") - _total(before, "execution_count")
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    return round(rows / batches, 2) if rows > 0 and batches > 0 else None


def _total(statistics: Document, count: str) -> int:
    """Over the model's versions. Protobuf leaves out a count of zero."""
    return sum(int(version.get(count, 0)) for version in statistics["model_stats"])
