"""What a run found. `--json` prints these as they are."""

from msgspec import Struct, field

from batchline.bench.durations import Percentiles
from batchline.bench.options import Load


class Errors(Struct):
    count: int
    message: str
    """That of the first."""


class Step(Struct, kw_only=True):
    load: Load
    seconds: float
    requests_per_second: float
    """Successes that arrived within `seconds`."""
    succeeded: int
    """Like the latencies and errors, this includes the requests that were in flight at the end."""
    latency_ms: Percentiles | None
    errors: dict[str, Errors]
    not_sent: int
    send_lag_ms: Percentiles | None
    """At a fixed rate, how long after their scheduled times requests were sent."""
    devices: dict[str, int]
    mean_batch_size: float | None
    client_cores: float
    server_lost: bool
    """Nothing succeeded, or the last request got no reply."""


class Report(Struct, kw_only=True):
    url: str
    server: str
    model: str
    transport: str
    inputs: list[dict[str, str]]
    """Each request's datatypes and shapes."""
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
