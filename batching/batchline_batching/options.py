"""What a user can set about one model's batching. The descriptions are the command line's help."""

from typing import Annotated

from msgspec import Meta, Struct


class BatchOptions(Struct, frozen=True, kw_only=True):
    max_batch_size: (
        Annotated[int, Meta(ge=1, lt=2**31, description="Most rows in a batch. Learned if not given.")] | None
    ) = None
    max_delay_ms: Annotated[
        float, Meta(ge=0, le=3_600_000, description="How long a partial batch is held open.")
    ] = 0
    max_queue: Annotated[int, Meta(ge=1, description="Most requests that wait for one model.")] = 1024
    max_queue_bytes: Annotated[int, Meta(ge=1, description="Most bytes that wait for one model.")] = 1 << 30
    queue_timeout_ms: (
        Annotated[float, Meta(gt=0, le=1e12, description="How long a request may wait for its batch.")] | None
    ) = None
    default_priority: Annotated[int, Meta(ge=1, description="For a request that gives none. 1 is first.")] = 2
    priority_levels: (
        Annotated[int, Meta(ge=1, description="A priority beyond this counts as the default.")] | None
    ) = None
    lanes: (
        Annotated[int, Meta(ge=1, le=4096, description="Batches run at once. One for each CPU if not given.")]
        | None
    ) = None
    threads: (
        Annotated[int, Meta(ge=1, le=4096, description="Threads for one batch. Learned if not given.")] | None
    ) = None
