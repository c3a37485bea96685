"""The server's side of one child, from its start to its death."""

import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass

from batchline_protos.errors import SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.isolation.channel import Channel, encode
from batchline_workers.isolation.pool import ChannelPool
from batchline_workers.isolation.process import Process
from batchline_workers.isolation.protocol import CLOSE_SECONDS, Assignment, decode_result, encode_batch

_EXIT_SECONDS = 1
"""A child's channels may close a little before it exits, and its own status says more than our kill."""


class ChildDiedError(SetupError):
    """The child died, or ran out of time, while it was loading."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
        """The last lines that it wrote to stdout and stderr."""


@dataclass(frozen=True)
class Loss:
    """What a call gets when its child dies."""

    fate: str
    began: bool
    """If not, the worker never saw the batch."""
    killed_from_outside: bool = False
    timed_out_alone: bool = False


class Child:
    """One thread makes, loads and closes it. Any may call `run`, `dismiss` and `kill`."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._channels = ChannelPool()
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(ours)
            self._control = Channel(ours)
            self.process = Process(theirs, assignment.path.name)
            on_failure.pop_all()

    @property
    def takes_calls(self) -> bool:
        return not self._channels.closed

    def load(self) -> ModelFacts:
        limit = self._assignment.options.load_timeout_seconds
        self._control.deadline = time.monotonic() + limit
        try:
            self._control.send(encode(self._assignment))
            facts: ModelFacts | Exception = self._control.receive()[0]
            if isinstance(facts, Exception):
                raise facts
            for _ in range(self._assignment.lane_count(facts)):
                self._channels.put(self._control.accept_channel())
        except OSError as error:
            self._lose(error, f"it exceeded --load-timeout-seconds ({limit:g})")
            message = f"while loading, the model's process {self.process.fate}"
            raise ChildDiedError(message, self.process.clear_away()) from None
        return facts

    def run(self, batch: Batch) -> Result | Loss:
        """Raises what the worker raised. Calls must not outnumber the lanes."""
        frame = encode_batch(batch)
        channel = self._channels.borrow()
        if channel is None:
            return Loss("had ended", began=False)
        limit = self._assignment.options.run_timeout_seconds
        channel.deadline = time.monotonic() + limit
        began = False
        try:
            channel.send(frame)
            channel.await_acknowledgement()
            began = True
            answer = channel.receive()
        except OSError as error:
            timed_out_alone = isinstance(error, TimeoutError) and self._channels.has_been_alone(channel)
            self._lose(error, f"a run exceeded --run-timeout-seconds ({limit:g})")
            return Loss(self.process.fate, began, self.process.killed_from_outside, timed_out_alone)
        except BaseException:
            # What is left in the channel would be taken for the next call's answer.
            self.kill("its answer could not be read")
            raise
        finally:
            self._channels.put(channel)
        return decode_result(*answer)

    def dismiss(self) -> None:
        """Tells it to finish the calls that it has, close its worker and exit."""
        self._channels.close()
        self._control.hang_up()

    def kill(self, reason: str, grace_seconds: float = 0) -> None:
        self._channels.close()
        self.process.end(grace_seconds, reason)
        self._channels.interrupt()

    def close(self) -> None:
        self.dismiss()
        self.kill("it did not close", CLOSE_SECONDS)
        self.process.clear_away()
        self._control.close()

    def _lose(self, error: OSError, exceeded: str) -> None:
        if isinstance(error, TimeoutError):
            self.kill(exceeded)
        else:
            self.kill("the connection to it was lost", _EXIT_SECONDS)
