"""What the server needs of tracing. OpenTelemetry's SDK is imported only once the environment asks for it."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Protocol, TypeAlias

from batchline_batching.job import Job
from batchline_protos.errors import BatchlineError, SetupError

CallerHeaders: TypeAlias = Mapping[str, str] | Mapping[bytes, bytes]
"""Names are in lower case."""

_ENABLING_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


class RequestTrace(Protocol):
    def step(self, model: str, received: float) -> "RequestTrace":
        """That of one step of a pipeline's request."""

    def end(self, error: BatchlineError | None, request_id: str) -> dict[str, str]:
        """Returns the headers that carry the trace back to the caller."""


class Tracing(Protocol):
    def drops(self, headers: CallerHeaders) -> bool:
        """Quickly rules out most requests that are not sampled. Only the others go on to `begin`."""

    def begin(
        self, model: str, transport: str, headers: CallerHeaders, received: float
    ) -> RequestTrace | None:
        """None if the request is not sampled."""

    def batch_ran(
        self, model: str, jobs: Sequence[Job], rows: int, started: float, finished: float, failed: bool
    ) -> None: ...

    def close(self) -> None:
        """Sends the spans that are still waiting."""


def tracing_from_environment() -> Tracing | None:
    """Call it before importing FastAPI, which reads OTEL_PROPAGATORS too, and fails with a traceback."""
    wanted = (
        any(map(os.environ.get, _ENABLING_VARIABLES))
        and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
        and os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() != "none"
    )
    try:
        import_module("opentelemetry.propagate")
        if not wanted:
            return None
        from batchline.telemetry.spans import OtelTracing

        return OtelTracing()
    except (ValueError, RuntimeError) as error:
        raise SetupError(f"an OTEL_* variable can't be used: {error}") from None
