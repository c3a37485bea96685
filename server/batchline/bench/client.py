"""What the load needs of a transport."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from batchline_protos.messages import Request

MAX_MESSAGE_CHARACTERS = 500


@dataclass(frozen=True)
class Failure:
    kind: str
    """An HTTP status, a gRPC code, "timeout" or "connection"."""
    message: str

    @property
    def is_unanswered(self) -> bool:
        return self.kind in ("timeout", "connection")

    def __str__(self) -> str:
        return f"{self.message} ({self.kind})"


def timed_out(seconds: float) -> Failure:
    return Failure("timeout", f"no reply within {seconds:g} s; --timeout-seconds sets that")


Outcome: TypeAlias = str | Failure
"""A success is the device that the reply names, or "" if it names none."""
Send: TypeAlias = Callable[[bytes, Callable[[Outcome], None]], None]
Document: TypeAlias = dict[str, Any]


class Client(Protocol):
    """Documents are in the protocol's JSON form. Every call ends within the client's time limit."""

    @property
    def send(self) -> Send:
        """Sends what `encode` gave. The callback comes once, on a later turn of the loop."""

    async def server_metadata(self) -> Document | Failure: ...

    async def model_names(self) -> set[str]:
        """Those that are ready. Empty if the server won't say."""

    async def model_metadata(self, model: str) -> Document | Failure: ...

    async def statistics(self, model: str) -> Document | Failure: ...

    async def sample(self, model: str) -> bytes | None:
        """A JSON request that the model accepts, if the server offers one."""

    def encode(self, model: str, request: Request, *, binary: bool) -> bytes: ...

    async def close(self) -> None:
        """Requests in flight are dropped, with no callback."""


def names_in(entries: object) -> set[str]:
    """The names in a list of models, whatever else a server has put there."""
    if not isinstance(entries, list):
        return set()
    return {str(entry["name"]) for entry in entries if isinstance(entry, dict) and "name" in entry}
