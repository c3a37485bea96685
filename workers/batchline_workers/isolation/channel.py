"""Messages between the server and its child. Tensors go straight from one array into another."""

import io
import pickle
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from batchline_protos.datatypes import DATATYPES, DTYPES, Array, Tensors
from batchline_protos.errors import BatchlineError

Frame: TypeAlias = list[bytes | memoryview]
"""An encoded message. It refers to its tensors' memory."""
Value = TypeVar("Value")

_LENGTH_BYTES = 8
_JOINED_BYTES = 32 * 1024
"""Up to this size, copying the tensors costs less than writing each by itself."""
_READ_AHEAD_BYTES = 32 * 1024
"""A small message then takes one read, and not one for each of its parts."""
_SEND_BUFFER_BYTES = 1024 * 1024
_LONGEST_TIMEOUT_SECONDS = 2**31 // 1000
"""All that a socket accepts: 24 days."""
_LATENESS_SECONDS = 0.02
"""How far a deadline may be overshot, so that most calls can keep the timeout of the one before."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, MappingProxyType):
            return dict, (dict(value),)
        if isinstance(value, BatchlineError):
            # Pickle would call the constructor, which in a subclass may take something other than a message.
            kind = next(kind for kind in type(value).__mro__ if "<locals>" not in kind.__qualname__)
            return _rebuilt_error, (kind, value.args), vars(value)
        return NotImplemented


def _rebuilt_error(kind: type[BatchlineError], args: tuple[object, ...]) -> BatchlineError:
    return kind.__new__(kind, *args)


def encode(message: object, tensors: Tensors | None = None) -> Frame:
    outline: dict[str, object] = {}
    contents = []
    for name, tensor in (tensors or {}).items():
        datatype = DATATYPES.get(tensor.dtype)
        if datatype in (None, "BYTES"):
            outline[name] = tensor
        else:
            outline[name] = (tensor.shape, datatype)
            contents.append(_memory_of(tensor))
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump((message, outline))
    head = stream.tell().to_bytes(_LENGTH_BYTES) + stream.getvalue()
    return [b"".join([head, *contents])] if sum(map(len, contents)) <= _JOINED_BYTES else [head, *contents]


def _memory_of(tensor: Array) -> memoryview:
    """Copies only a tensor that is not contiguous. BF16 offers no buffer until it is viewed as bytes."""
    return np.asarray(tensor).ravel().view(np.uint8).data


class Channel:
    """One end of a connection, used by one thread at a time.

    Raises TimeoutError once `deadline` has passed, and another OSError if the other end has gone.
    """

    def __init__(self, connection: socket.socket, read_ahead_bytes: int = 0) -> None:
        """One that reads ahead can't accept a channel, whose descriptor would be lost."""
        connection.setblocking(True)
        connection.set_inheritable(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._socket = connection
        self._read_ahead_bytes = read_ahead_bytes
        self._ahead = memoryview(b"")
        self._timeout_seconds = 0.0
        self.deadline: float | None = None
        """On the monotonic clock."""

    def send(self, frame: Frame) -> None:
        for part in frame:
            while (sent := self._in_time(self._socket.send, part)) < len(part):
                part = memoryview(part)[sent:]

    def receive(self) -> tuple[Any, Tensors]:
        """The tensors are new, writable arrays."""
        length = int.from_bytes(self._read(_LENGTH_BYTES))
        message, tensors = pickle.loads(self._read(length))
        for name, outline in tensors.items():
            if isinstance(outline, tuple):
                shape, datatype = outline
                tensors[name] = np.empty(shape, DTYPES[datatype])
                self._read_into(_memory_of(tensors[name]))
        return message, tensors

    def acknowledge(self) -> None:
        self.send([b"\0"])

    def await_acknowledgement(self) -> None:
        self._read(1)

    def offer_channel(self, other_pid: int) -> "Channel":
        """Opens a further channel to the same process, which must call `accept_channel`."""
        ours, theirs = socket.socketpair()
        with theirs:
            if sys.platform == "win32":
                self.send(encode(theirs.share(other_pid)))
            else:
                socket.send_fds(self._socket, [b"\0"], [theirs.fileno()])
            self.await_acknowledgement()
        return Channel(ours, _READ_AHEAD_BYTES)

    def accept_channel(self) -> "Channel":
        if sys.platform == "win32":
            connection = socket.fromshare(self.receive()[0])
        else:
            _, descriptors, _, _ = self._in_time(socket.recv_fds, self._socket, 1, 1)
            if not descriptors:
                raise ConnectionError("no channel came")
            connection = socket.socket(fileno=descriptors[0])
        with suppress(OSError):  # The new channel will show it too, and has an owner to close it.
            self.acknowledge()
        return Channel(connection, _READ_AHEAD_BYTES)

    def hang_up(self) -> None:
        """Wakes whoever waits at either end. Any thread may call this."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, length: int) -> memoryview:
        if not self._ahead and length < self._read_ahead_bytes:
            self._ahead = memoryview(self._in_time(self._socket.recv, self._read_ahead_bytes))
        if length <= len(self._ahead):
            data, self._ahead = self._ahead[:length], self._ahead[length:]
        else:
            self._read_into(data := memoryview(bytearray(length)))
        return data

    def _read_into(self, memory: memoryview) -> None:
        if count := min(len(memory), len(self._ahead)):
            memory[:count] = self._read(count)
            memory = memory[count:]
        while memory:
            count = self._in_time(self._socket.recv_into, memory)
            if not count:
                raise ConnectionError("the other end has gone")
            memory = memory[count:]

    def _in_time(self, operation: Callable[..., Value], *arguments: object) -> Value:
        if self.deadline is not None:
            left = min(max(self.deadline - time.monotonic(), 1e-6), _LONGEST_TIMEOUT_SECONDS)
            if not left <= self._timeout_seconds <= left + _LATENESS_SECONDS:
                self._set_timeout(left + _LATENESS_SECONDS / 2)
        try:
            return operation(*arguments)
        except BlockingIOError:
            raise TimeoutError from None

    def _set_timeout(self, seconds: float) -> None:
        """The kernel's own. Python's polls before each operation, and so must win the GIL back twice."""
        if sys.platform == "win32":
            value = struct.pack("L", int(seconds * 1000))
        else:
            value = struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, value)
        self._timeout_seconds = seconds
