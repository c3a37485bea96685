"""What is too slow to read or write on an event loop. Bytes that are only copied never are."""

from collections.abc import Iterable, Sequence
from math import inf, prod
from typing import Protocol

from batchline_protos.codecs.elements import MAX_RANK
from batchline_protos.datatypes import Array

MAX_QUICK_BYTES = 128 << 10
"""Of JSON or protobuf. Numbers take under a millisecond, and the slowest kinds of message about 20."""
MAX_QUICK_VALUES = 16 << 10
"""Of those that each become a Python object, at about 0.2 µs."""
_TEXT_BYTES_PER_VALUE = MAX_QUICK_BYTES // MAX_QUICK_VALUES


class Described(Protocol):
    @property
    def datatype(self) -> str: ...

    @property
    def shape(self) -> Sequence[int]: ...


def is_long_as_text(tensors: Iterable[Array]) -> bool:
    total = 0
    for tensor in tensors:
        total += _TEXT_BYTES_PER_VALUE * tensor.size
        if tensor.dtype.hasobject and total <= MAX_QUICK_BYTES:
            total += sum(map(len, tensor.flat))
    return total > MAX_QUICK_BYTES


def has_many_values(tensors: Iterable[Array]) -> bool:
    return sum([tensor.size for tensor in tensors]) > MAX_QUICK_VALUES


def has_many_strings(tensors: Iterable[Array]) -> bool:
    return sum([tensor.size for tensor in tensors if tensor.dtype.hasobject]) > MAX_QUICK_VALUES


def declares_many_strings(inputs: Iterable[Described]) -> bool:
    """Also for a shape that can't be, whose sizes would take long to multiply."""
    shapes = [each.shape for each in inputs if each.datatype == "BYTES"]
    return sum([abs(prod(shape)) if len(shape) <= MAX_RANK else inf for shape in shapes]) > MAX_QUICK_VALUES
