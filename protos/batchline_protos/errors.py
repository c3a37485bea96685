"""The closed set of errors. Each transport maps them to its own statuses."""

import re
import reprlib
from typing import ClassVar


class BatchlineError(Exception):
    """An error whose message is written for the caller."""

    outcome: ClassVar[str] = "error"
    """The label under which a request that ends this way is counted."""


class InvalidInputError(BatchlineError):
    """The request's fault: sending it again will fail again."""

    outcome = "invalid"


class UnauthorizedError(BatchlineError):
    """The request has no key, or a wrong one."""

    outcome = "unauthorized"


class ForbiddenError(BatchlineError):
    """The server was not started with the flag that allows this. The message names it."""

    outcome = "forbidden"


class TooLargeError(BatchlineError):
    outcome = "too_large"


class NotFoundError(BatchlineError):
    outcome = "not_found"


class UnavailableError(BatchlineError):
    """The model is full, loading or stopping: the same request may succeed later."""

    outcome = "unavailable"


class ExpiredError(BatchlineError):
    """The request's own `timeout` passed."""

    outcome = "expired"


class AbandonedError(BatchlineError):
    """The caller stopped waiting."""

    outcome = "cancelled"


class ModelError(BatchlineError):
    """The model's fault."""


class UnsupportedError(BatchlineError):
    """Another server's call that this one doesn't serve. It is never an inference, so isn't counted."""

    outcome = "unsupported"


class SetupError(BatchlineError):
    """A model, file or option can't be used. The message names the cause and, if there is one, the fix."""


class UnfitError(SetupError):
    """A device can't serve this model, and trying again won't change that."""


REQUEST_ERRORS = (
    InvalidInputError,
    UnauthorizedError,
    ForbiddenError,
    TooLargeError,
    NotFoundError,
    UnavailableError,
    ExpiredError,
    AbandonedError,
    ModelError,
)

_PATH = re.compile(r"""(?<![\w./\\])(?:[A-Za-z]:)?[/\\](?:[^\s'"/\\]+[/\\])+(?P<last>[\w.-]*)""")
# PyTorch names a node after its modules and then its operator, as in /encoder/layer.0/Add_1.
_NODE = re.compile(r"/(?!(?:home|Users|root|tmp|var|opt|usr|srv|mnt|media|etc|nix)/).*/[A-Z]\w*\.?")
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120
_brief.maxlevel = 3
_brief.maxlist = 12


def shown(value: object) -> str:
    """A caller's value as it appears in a message: escaped, and cut short if it is long."""
    return _brief.repr(value)


def parse_problem(error: Exception) -> str:
    """Python's own words for deep nesting speak of its stack, and differ between versions."""
    return "it is nested beyond the greatest depth" if isinstance(error, RecursionError) else str(error)


def without_folders(message: str) -> str:
    """For a caller, who need not know where files lie. ONNX nodes have names like paths, and stay.

    Only the text decides. A caller can put a path in a message, and must not learn whether it exists.
    """
    return _PATH.sub(lambda path: path[0] if _NODE.fullmatch(path[0]) else path["last"], message)
