"""Says when a step's figures describe something other than the server."""

from collections.abc import Iterator

from batchline.bench.results import Step

# The client sends from one thread, so one core is all that it has.
_BUSY_CORES = 0.85
_NOTICEABLE_SHARE_OF_CORES = 0.1
_NOTICEABLE_LAG_MS = 2
_NOTICEABLE_SHARE_OF_LATENCY = 0.25
_REPLIES_FOR_P99 = 100


def step_caveats(step: Step) -> Iterator[str]:
    if step.client_cores >= _BUSY_CORES:
        yield (
            f"the client is the limit: it used {step.client_cores:.0%} of a core, so the server may be "
            "faster than this; run several clients at once"
        )
    lag, latency = step.send_lag_ms, step.latency_ms
    if lag and latency and lag.p99 > max(_NOTICEABLE_LAG_MS, _NOTICEABLE_SHARE_OF_LATENCY * latency.p99):
        yield (
            f"the client fell behind its schedule, by {lag.p99:.1f} ms at p99, and the latencies include "
            "that; lower --rate, or give the client a core of its own"
        )
    if step.not_sent:
        yield (
            f"{step.not_sent:,} requests were not sent, as --max-outstanding were in flight; "
            "the latencies leave them out"
        )
    if step.server_lost:
        yield "the server stopped answering, or refused every request, so the run ends here"
    elif step.succeeded < _REPLIES_FOR_P99:
        yield f"{step.succeeded} replies are too few for a p99; raise --seconds"


def shared_core_caveats(steps: list[Step], cores: int) -> Iterator[str]:
    """For a server on the client's own machine."""
    used = max((step.client_cores for step in steps), default=0)
    if used >= _NOTICEABLE_SHARE_OF_CORES * cores:
        yield (
            f"client and server share too few cores: the client used up to {used:.1f} of {cores}; "
            "unless they are pinned apart, call from another machine to learn the server's limit"
        )
