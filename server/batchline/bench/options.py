"""The options of `batchline bench`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

from batchline_protos.errors import SetupError

Transport = Literal["json", "binary", "grpc"]

_MAX_CONNECTIONS = 50_000
_RATES = (0.001, 10_000_000)
_DEFAULT_SWEEP = "1,4,16,64"


@dataclass(frozen=True)
class Load:
    """One step of a sweep. Exactly one field is set."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        return f"{self.concurrency:,} at once" if self.rate is None else f"{self.rate:,.10g}/s"


class BenchOptions(Struct, frozen=True, kw_only=True):
    model: Annotated[str, Meta(description="Which model to call, if the server has several.")] | None = None
    transport: (
        Annotated[Transport, Meta(description="By the URL if not given, and binary if the server has it.")]
        | None
    ) = None
    concurrency: (
        Annotated[str, Meta(description=f"Requests in flight, at each step. Default: {_DEFAULT_SWEEP}.")]
        | None
    ) = None
    rate: Annotated[str, Meta(description="Arrivals a second, at each step, as in 100,200.")] | None = None
    seconds: Annotated[float, Meta(gt=0, le=1e7, description="How long each step is measured.")] = 3
    warmup_seconds: Annotated[
        float, Meta(ge=0, le=1e7, description="How long each step runs before it is measured.")
    ] = 1
    timeout_seconds: Annotated[float, Meta(gt=0, le=1e6, description="How long a reply may take.")] = 30
    max_outstanding: Annotated[
        int, Meta(ge=1, le=_MAX_CONNECTIONS, description="With --rate, the most requests in flight.")
    ] = 1024
    rows: Annotated[int, Meta(ge=1, description="Rows in each request.")] | None = None

    def sweep(self) -> list[Load]:
        if self.rate is None:
            given = _DEFAULT_SWEEP if self.concurrency is None else self.concurrency
            counts = _numbers("--concurrency", given, int, 1, _MAX_CONNECTIONS)
            return [Load(concurrency=int(count)) for count in counts]
        if self.concurrency is not None:
            raise SetupError("--concurrency and --rate ask for different kinds of load; give one of them")
        return [Load(rate=rate) for rate in _numbers("--rate", self.rate, float, *_RATES)]


def _numbers(flag: str, text: str, kind: type[float], least: float, most: float) -> list[float]:
    try:
        numbers = [kind(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(least <= number <= most for number in numbers):
        noun = "whole numbers" if kind is int else "numbers"
        raise SetupError(f"{flag} takes {noun} from {least} to {most}, as in 1,4,16; not {text!r}")
    return numbers
