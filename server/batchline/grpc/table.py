"""What a gRPC transport serves: methods over bytes, which know nothing of the transport."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from batchline.access.limits import MAX_CONTROL_BYTES
from batchline.inference import for_caller
from batchline_protos.codecs.grpc import parse
from batchline_protos.errors import BatchlineError, TooLargeError

Payload: TypeAlias = bytes | memoryview
Pieces: TypeAlias = list[Payload]
"""Of one message."""
Metadata: TypeAlias = Mapping[str, str]
Respond: TypeAlias = Callable[[Pieces | BatchlineError, Metadata], None]
Answer: TypeAlias = asyncio.Future[tuple[Pieces | BatchlineError, Metadata]]
Abandon: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Unary:
    start: Callable[[Payload, Metadata, Respond], Abandon | None]
    """Responds exactly once, or raises a BatchlineError. Returns what to call if the caller goes first."""


@dataclass(frozen=True)
class Stream:
    run: Callable[[AsyncIterator[Payload], Metadata, Callable[[Metadata], None]], AsyncGenerator[bytes, None]]
    """Its last argument sets the trailing metadata. It is closed if the caller goes first.
    Reading raises a BatchlineError at a message that can't be taken."""


MethodTable: TypeAlias = dict[str, Unary | Stream]
"""By path, as in "/package.Service/Method"."""

STATUS_CODES = {
    "CANCELLED": 1,
    "INVALID_ARGUMENT": 3,
    "DEADLINE_EXCEEDED": 4,
    "NOT_FOUND": 5,
    "PERMISSION_DENIED": 7,
    "RESOURCE_EXHAUSTED": 8,
    "UNIMPLEMENTED": 12,
    "INTERNAL": 13,
    "UNAVAILABLE": 14,
    "UNAUTHENTICATED": 16,
}
_STATUS_NAMES = {
    "invalid": "INVALID_ARGUMENT",
    "unauthorized": "UNAUTHENTICATED",
    "forbidden": "PERMISSION_DENIED",
    "not_found": "NOT_FOUND",
    "too_large": "RESOURCE_EXHAUSTED",
    "cancelled": "CANCELLED",
    "error": "INTERNAL",
    "unsupported": "UNIMPLEMENTED",
    "unavailable": "UNAVAILABLE",
    "expired": "UNAVAILABLE",
}
# The message travels in a header, and clients drop a call whose headers pass 8 KiB.
_MAX_MESSAGE_BYTES = 2000


def status_of(error: BatchlineError) -> tuple[str, str]:
    """The status code's name, and its message."""
    return _STATUS_NAMES[error.outcome], str(error).encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def immediate(request_type: Any, response_type: Any, answer: Callable[[Any], dict[str, Any]]) -> Unary:
    """A method that answers a message with the fields of another, without waiting."""

    def start(payload: Payload, metadata: Metadata, respond: Respond) -> None:
        respond([response_type(**answer(_parse_small(request_type, payload))).SerializeToString()], {})

    return Unary(start)


def eventual(
    request_type: Any, response_type: Any, answer: Callable[[Any], Awaitable[dict[str, Any]]]
) -> Unary:
    """Like `immediate`, for an answer that takes time. It is worked out even if the caller goes."""
    tasks: set[asyncio.Task[None]] = set()

    async def run(request: Any, respond: Respond) -> None:
        try:
            respond([response_type(**await answer(request)).SerializeToString()], {})
        except Exception as error:
            respond(for_caller(error), {})

    def start(payload: Payload, metadata: Metadata, respond: Respond) -> None:
        task = asyncio.create_task(run(_parse_small(request_type, payload), respond))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    return Unary(start)


def _parse_small(request_type: Any, payload: Payload) -> Any:
    if len(payload) > MAX_CONTROL_BYTES:
        raise TooLargeError(f"the message is over the limit of {MAX_CONTROL_BYTES} bytes")
    return parse(request_type, payload)


def awaitable_answer() -> tuple[Answer, Respond]:
    answer: Answer = asyncio.get_running_loop().create_future()

    def respond(result: Pieces | BatchlineError, metadata: Metadata) -> None:
        if not answer.cancelled():
            answer.set_result((result, metadata))

    return answer, respond
