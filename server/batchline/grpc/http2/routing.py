"""Decides from a call's headers, before any message is read, which method serves it or why none does."""

from batchline.access.gate import Gate
from batchline.grpc.http2.calls import RefusedCall, StreamCall, UnaryCall
from batchline.grpc.http2.headers import RESPONSE, Head, status
from batchline.grpc.http2.session import Receiver, Session
from batchline.grpc.table import MethodTable, Unary, status_of
from batchline_protos.errors import BatchlineError, UnavailableError, UnsupportedError, shown

_MAX_UNREAD_BYTES = 256 << 20


class Router:
    def __init__(self, table: MethodTable, gate: Gate, max_request_bytes: int) -> None:
        self._table = table
        self._gate = gate
        self._max_bytes = max_request_bytes

    def open_call(self, session: Session, stream_id: int, head: Head) -> Receiver:
        gate = self._gate
        if head.rejection:
            return RefusedCall(session, stream_id, head.rejection)
        # Never cached with the head, since keys change.
        is_admitted = not head.is_from_browser and gate.admits(head.fields)
        if not is_admitted and (refusal := gate.refusal(head.path, head.fields)):
            return refused(session, stream_id, refusal)
        method = self._table.get(head.path)
        if method is None:
            return refused(session, stream_id, UnsupportedError(f"unknown method {shown(head.path)}"))
        if session.unsent_bytes > _MAX_UNREAD_BYTES:
            unread = f"over {_MAX_UNREAD_BYTES} bytes of replies are waiting to be read on this connection"
            return refused(session, stream_id, UnavailableError(unread))
        if isinstance(method, Unary):
            call = UnaryCall(session, stream_id, head, gate.limits, self._max_bytes)
            call.method = method
            return call
        stream = StreamCall(session, stream_id, head, gate.limits, self._max_bytes)
        stream.start(method)
        return stream


def refused(session: Session, stream_id: int, error: BatchlineError) -> RefusedCall:
    return RefusedCall(session, stream_id, RESPONSE + status(*status_of(error)))
