"""Starts, watches and ends a child's operating-system process."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any

from batchline_workers.isolation.output import OutputReader, log

# Unlike `multiprocessing`, this doesn't import the server's main module, which may be a script with no guard.
_PROGRAM = (
    "import sys; numbers, sys.path[:], sys.argv[1:] = sys.argv[1:4], sys.argv[4:], []; "
    "from batchline_workers.isolation.host import main; main(*map(int, numbers))"
)
_KILL_SECONDS = 2
"""A process that is stuck in a driver outlasts even SIGKILL, and is then left behind."""
_SIGKILL = 9


class Process:
    """On Linux the process dies with the thread that made it, so that thread must outlive it."""

    def __init__(self, control: socket.socket, name: str) -> None:
        arguments = [control.fileno(), os.getpid(), log.getEffectiveLevel(), *sys.path]
        self._popen = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **_in_own_group_with(control),
        )
        assert self._popen.stdout is not None
        self._output = OutputReader(self._popen.stdout, name)
        self._killed_because = ""

    @property
    def fate(self) -> str:
        """How it ended, to follow "the model's process"."""
        if self._killed_because:
            return f"was killed because {self._killed_because}"
        status = self._popen.returncode
        if status >= 0:
            return f"exited with status {status}"
        names = {known.value: known.name for known in signal.Signals}
        return f"died of {names.get(-status, f'signal {-status}')}"

    @property
    def killed_from_outside(self) -> bool:
        """As by an operator, or for want of memory: what it was running may not be to blame."""
        return self._popen.returncode == -_SIGKILL and not self._killed_because

    def wait(self) -> None:
        self._popen.wait()

    def end(self, grace_seconds: float, reason: str) -> None:
        """Kills it for that reason, unless it ends by itself in time. Any thread may call this."""
        try:
            self._popen.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            self._killed_because = self._killed_because or reason
            self._popen.kill()
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(_KILL_SECONDS)

    def clear_away(self) -> str:
        """Kills whatever the ended process had started, and returns the last of their output."""
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        return self._output.finish()


def _in_own_group_with(control: socket.socket) -> dict[str, Any]:
    """Popen's options to pass on the socket, and to keep the child from a Ctrl-C meant for the server."""
    if sys.platform == "win32":
        control.set_inheritable(True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [control.fileno()]})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": [control.fileno()], "start_new_session": True}
