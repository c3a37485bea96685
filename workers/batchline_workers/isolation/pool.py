"""Lends a child's channels, one to each call."""

import threading

from batchline_workers.isolation.channel import Channel


class ChannelPool:
    """Thread-safe. A lent channel is closed only once it is back, so that its last answer can be read."""

    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._idle: list[Channel] = []
        self._lent: set[Channel] = set()
        self._alone: Channel | None = None

    def borrow(self) -> Channel | None:
        """None once the pool has closed. Callers must not outnumber the channels."""
        with self._lock:
            if self.closed:
                return None
            channel = self._idle.pop()
            self._alone = None if self._lent else channel
            self._lent.add(channel)
            return channel

    def has_been_alone(self, channel: Channel) -> bool:
        """Whether no other loan has overlapped this one."""
        return channel is self._alone

    def put(self, channel: Channel) -> None:
        """Adds a channel, or takes one back."""
        with self._lock:
            self._lent.discard(channel)
            if self.closed:
                channel.close()
            else:
                self._idle.append(channel)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            while self._idle:
                self._idle.pop().close()

    def interrupt(self) -> None:
        """Closes the pool, and wakes the calls that are still waiting for an answer."""
        self.close()
        with self._lock:
            for channel in self._lent:
                channel.hang_up()
