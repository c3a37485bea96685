"""How many pictures or texts a request may hold."""

from batchline_protos.errors import TooLargeError

MAX_TEXTS = 2048
"""No task takes more items of any kind."""


def require_few(count: int, most: int = MAX_TEXTS, items: str = "texts") -> None:
    """A parser asks too, so that a child process never sends millions of items back to be refused."""
    if count > most:
        raise TooLargeError(f"a request may hold {most} {items}, and this has {count}")
