"""The errors that a Triton model raises or returns, and what its callers get for them."""

from collections.abc import Callable
from typing import NoReturn

from batchline_protos.errors import (
    BatchlineError,
    InvalidInputError,
    ModelError,
    NotFoundError,
    UnavailableError,
)


class TritonModelException(Exception):  # noqa: N818
    def message(self) -> str:
        return str(self)


class TritonError(TritonModelException):
    """Belongs in a response. Raising it works too."""

    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        super().__init__(message)
        self._code = code

    def code(self) -> int:
        return self._code


_KINDS: dict[int, type[BatchlineError]] = {
    TritonError.INTERNAL: ModelError,
    TritonError.UNSUPPORTED: ModelError,
    TritonError.NOT_FOUND: NotFoundError,
    TritonError.UNAVAILABLE: UnavailableError,
}
"""Triton answers every other code with a 400."""


def for_caller(error: TritonModelException) -> BatchlineError:
    code = error.code() if isinstance(error, TritonError) else TritonError.INTERNAL
    return _KINDS.get(code, InvalidInputError)(error.message())


def refusal(feature: str, advice: str) -> Callable[..., NoReturn]:
    """A function that stands in for one of Triton's."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise TritonModelException(f"Batchline does not support {feature}; {advice}")

    return refuse
