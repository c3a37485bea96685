"""When freed memory goes back to the system."""

import ctypes
import platform

_REUSED_BYTES = 16 << 20


def reuse_large_blocks() -> None:
    """glibc gives large freed blocks back to the system, and faulting them in again can cost more than
    parsing. Once it has seen a block freed, it keeps smaller ones, up to twice that size in each arena."""
    bytes(_REUSED_BYTES)


def give_back_memory() -> None:
    """Blocks. glibc would keep what a model has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
