"""One call, from its headers to its status. A unary call is a chain of callbacks, and a stream is a task."""

import asyncio
import math
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing

from batchline.access.limits import Limits
from batchline.grpc.http2.headers import OK, RESPONSE, Head, Headers, encoded, status
from batchline.grpc.http2.messages import PREFIX, MessageReader, inflated
from batchline.grpc.http2.session import Session
from batchline.grpc.table import Abandon, Metadata, Payload, Pieces, Stream, Unary, status_of
from batchline.inference import for_caller
from batchline_protos.errors import BatchlineError, InvalidInputError

# The loop keeps only weak references to tasks.
_TASKS: set[asyncio.Task[None]] = set()


class RefusedCall:
    """Answered from its headers alone."""

    def __init__(self, session: Session, stream_id: int, answer: Headers) -> None:
        self._session, self._id = session, stream_id
        session.send_only(stream_id, answer)
        session.stop_caller(stream_id, has_body=False)

    def received(self, chunks: list[bytes], is_last: bool) -> None:
        self._session.acknowledge(self._id, sum(map(len, chunks)))

    def check_sender(self, least_bytes: float) -> None:
        pass

    def closed(self) -> None:
        pass


class _Call:
    # Defaults live on the class, so that a small call pays for none of them.
    _is_over = False
    _caller_is_done = False
    _has_sent_headers = False
    _abandon: Abandon | None = None
    _deadline: asyncio.TimerHandle | None = None
    _reader: MessageReader | None = None
    _held_bytes = 0
    _lately_received = math.inf
    """Since the last check, of a message that began before it."""

    def __init__(self, session: Session, stream_id: int, head: Head, limits: Limits, max_bytes: int) -> None:
        self._session = session
        self._id = stream_id
        self._head = head
        self._limits = limits
        self._max_bytes = max_bytes
        if head.timeout_seconds is not None:
            self._deadline = asyncio.get_running_loop().call_later(head.timeout_seconds, self._expire)

    def closed(self) -> None:
        """Lets go of everything, and abandons work that is still waiting."""
        if self._is_over:
            return
        self._is_over = True
        if self._deadline:
            self._deadline.cancel()
        if self._reader:
            self._drop_input()
        if self._abandon:
            abandon, self._abandon = self._abandon, None
            abandon()

    def _end(self, trailers: Headers) -> None:
        if self._is_over:
            return
        self.closed()
        if self._has_sent_headers:
            self._session.send(self._id, None, (), trailers)
        else:
            self._session.send_only(self._id, RESPONSE + trailers)
        if not self._caller_is_done:
            self._session.stop_caller(self._id, has_body=self._has_sent_headers)

    def _fail(self, error: Exception, extra: Headers = ()) -> None:
        self._end(status(*status_of(for_caller(error))) + extra)

    def _expire(self) -> None:
        self._end(status("DEADLINE_EXCEEDED", "the call's deadline passed"))

    def _run(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        _TASKS.add(task)
        task.add_done_callback(_TASKS.discard)
        self._abandon = task.cancel

    def _keep(self, chunks: list[bytes]) -> MessageReader:
        """Raises UnavailableError if the server has no room for it."""
        reader = self._reader = self._reader or MessageReader(self._max_bytes)
        nbytes = sum(map(len, chunks))
        self._lately_received += nbytes
        self._held_bytes += nbytes
        self._limits.hold(nbytes)
        reader.feed(chunks)
        return reader

    def _release(self, *, keeping: int) -> None:
        self._limits.release(self._held_bytes - keeping)
        self._held_bytes = keeping

    def _drop_input(self) -> None:
        self._release(keeping=0)
        self._reader = None

    def _check_pace(self, least_bytes: float) -> BatchlineError | None:
        received, self._lately_received = self._lately_received, 0
        if received < least_bytes:
            return InvalidInputError("the message came too slowly (--stall-seconds)")
        return None


class UnaryCall(_Call):
    method: Unary
    _payload: Payload | None = None

    def received(self, chunks: list[bytes], is_last: bool) -> None:
        nbytes = len(chunks[0]) if len(chunks) == 1 else sum(map(len, chunks))
        self._session.acknowledge(self._id, nbytes)
        self._caller_is_done = is_last
        if self._is_over:
            return
        try:
            length = nbytes - PREFIX.size
            is_all = is_last and len(chunks) == 1 and not self._reader and 0 <= length <= self._max_bytes
            if is_all and PREFIX.unpack_from(chunks[0]) == (0, length):
                self._start(chunks[0][PREFIX.size :])
            else:
                self._gather(chunks, is_last)
        except Exception as error:
            self._fail(error)

    def check_sender(self, least_bytes: float) -> None:
        if not self._caller_is_done and (stalled := self._check_pace(least_bytes)):
            self._fail(stalled)

    def _gather(self, chunks: list[bytes], is_last: bool) -> None:
        reader = self._keep(chunks)
        if self._payload is None:
            self._payload = reader.take()
        if self._payload is None:
            if is_last:
                raise InvalidInputError("the call ended without a whole message")
        elif reader.nbytes:
            raise InvalidInputError("expected one message, got more")
        elif is_last and reader.is_compressed:
            self._run(self._inflate_and_start(self._payload))
        elif is_last:
            self._start(self._payload)

    def _drop_input(self) -> None:
        super()._drop_input()
        self._payload = None

    async def _inflate_and_start(self, payload: Payload) -> None:
        try:
            self._start(await inflated(payload, self._head.coding, self._max_bytes))
        except Exception as error:
            self._fail(error)

    def _start(self, payload: Payload) -> None:
        if self._reader:
            self._drop_input()
        abandon = self.method.start(payload, self._head.metadata, self._respond)
        if not self._is_over:
            self._abandon = abandon

    def _respond(self, answer: Pieces | BatchlineError, metadata: Metadata) -> None:
        self._abandon = None
        extra = encoded(metadata) if metadata else ()
        if isinstance(answer, BatchlineError):
            self._fail(answer, extra)
        elif not self._is_over:
            self.closed()
            message = b"".join([PREFIX.pack(0, sum(map(len, answer))), *answer])
            self._session.send(self._id, RESPONSE + extra, (message,), OK + extra)


class StreamCall(_Call):
    """What arrives is acknowledged only when the method wants more, which holds a fast sender back."""

    _unacknowledged_bytes = 0
    _arrival: asyncio.Future[None] | None = None
    """What the method waits on, while it waits for a message."""
    _input_error: BatchlineError | None = None
    """Raised to the method in place of its next message, so that it can first send what it owes."""
    _trailers: Headers = ()

    def start(self, method: Stream) -> None:
        self._reader = MessageReader(self._max_bytes)
        self._run(self._serve(method))

    def received(self, chunks: list[bytes], is_last: bool) -> None:
        self._caller_is_done = is_last
        self._unacknowledged_bytes += sum(map(len, chunks))
        if not self._reader:
            self._acknowledge()
            return
        try:
            self._keep(chunks)
        except BatchlineError as error:
            self._refuse_input(error)
        self._wake_method()

    def check_sender(self, least_bytes: float) -> None:
        if not (self._arrival and self._reader) or self._reader.is_empty:
            self._lately_received = math.inf
        elif stalled := self._check_pace(least_bytes):
            self._refuse_input(stalled)

    async def _serve(self, method: Stream) -> None:
        try:
            async with aclosing(method.run(self, self._head.metadata, self._set_trailers)) as replies:
                async for reply in replies:
                    headers = None if self._has_sent_headers else RESPONSE
                    self._has_sent_headers = True
                    self._session.send(self._id, headers, (PREFIX.pack(0, len(reply)), reply), None)
                    await self._session.room_to_send(self._id)
        except Exception as error:
            self._abandon = None
            self._fail(error, self._trailers)
        else:
            self._abandon = None
            self._end(OK + self._trailers)

    def _set_trailers(self, metadata: Metadata) -> None:
        self._trailers = encoded(metadata)

    def __aiter__(self) -> AsyncIterator[Payload]:
        return self

    async def __anext__(self) -> Payload:
        while reader := self._reader:
            try:
                if (payload := reader.take()) is not None:
                    if reader.is_compressed:
                        payload = await inflated(payload, self._head.coding, self._max_bytes)
                    self._release(keeping=reader.nbytes if self._reader else 0)
                    self._lately_received = math.inf
                    return payload
                if self._caller_is_done:
                    if reader.is_empty:
                        break
                    raise InvalidInputError("the stream ended within a message")
            except BatchlineError as error:
                self._refuse_input(error)
            else:
                await self._more_input()
        if self._input_error:
            raise self._input_error
        raise StopAsyncIteration

    async def _more_input(self) -> None:
        self._acknowledge()
        self._arrival = asyncio.get_running_loop().create_future()
        try:
            await self._arrival
        finally:
            self._arrival = None

    def _wake_method(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _refuse_input(self, error: BatchlineError) -> None:
        self._input_error = for_caller(error)
        self._drop_input()
        self._wake_method()

    def _drop_input(self) -> None:
        super()._drop_input()
        self._acknowledge()

    def _acknowledge(self) -> None:
        self._session.acknowledge(self._id, self._unacknowledged_bytes)
        self._unacknowledged_bytes = 0
