"""Loading unpacks, copies and compiles into the temporary folder, which a full disk's errors don't name."""

import errno
import os
import tempfile
from contextlib import suppress

# An error from a child process or a provider comes as text alone.
_SIGNS = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "Failed to write")


def with_scratch_advice(message: str) -> str:
    """Adds what to do, if the message tells of a write that failed."""
    if "TMPDIR" not in message and any(sign in message for sign in _SIGNS):
        with suppress(OSError):
            return f"{message}; loading needs room in {tempfile.gettempdir()}, so make some or set TMPDIR"
    return message
