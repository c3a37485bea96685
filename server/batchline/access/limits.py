"""What callers may hold of the server, over all their connections. Belongs to the event loop."""

import sys
from contextlib import suppress

from batchline.options import ServerOptions
from batchline_protos.errors import UnavailableError

MAX_HEAD_BYTES = 64 << 10
"""A request's line and headers, or a call's metadata."""
MAX_CONTROL_BYTES = 1 << 20
"""A request to list, load or unload models, which is parsed on the event loop."""
MIN_BYTES_PER_SECOND = 4 << 10
"""Below this, over a whole `stall_seconds`, a sender or a reader has stalled."""
_SPARE_DESCRIPTORS = 512
_MAX_BEING_REFUSED = 64


class Limits:
    def __init__(self, options: ServerOptions) -> None:
        self.stall_seconds = options.stall_seconds
        self.max_connections = _within_descriptors(options.max_connections)
        self._connections = 0
        self.joining = 0
        """Sockets that are accepted and not yet connections, as during a TLS handshake."""
        self._max_upload_bytes = max(options.max_upload_bytes, options.max_request_bytes)
        self._upload_bytes = 0

    @property
    def may_accept(self) -> bool:
        """Refusing a caller takes a descriptor too, so the rest of a crowd waits in the system's backlog."""
        return self._connections + self.joining < self.max_connections + _MAX_BEING_REFUSED

    def connect(self) -> None:
        """Counts a connection until `disconnect`, even if it raises UnavailableError."""
        self._connections += 1
        if self._connections > self.max_connections:
            raise UnavailableError(f"the server has {self.max_connections} connections (--max-connections)")

    def disconnect(self) -> None:
        self._connections -= 1

    def hold(self, nbytes: int) -> None:
        """Counts part of an unfinished request until `release`, even if it raises UnavailableError."""
        self._upload_bytes += nbytes
        if self._upload_bytes > self._max_upload_bytes:
            raise UnavailableError(
                f"unfinished uploads hold over {self._max_upload_bytes} bytes (--max-upload-bytes)"
            )

    def release(self, nbytes: int) -> None:
        self._upload_bytes -= nbytes


def _within_descriptors(connections: int) -> int:
    """Raises the process's limit as far as is needed and allowed. Models must still be able to open files."""
    if sys.platform == "win32":
        return connections
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + _SPARE_DESCRIPTORS
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return connections
    with suppress(ValueError, OSError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return min(connections, max(soft // 2, soft - _SPARE_DESCRIPTORS))
