"""Tensors from nested Python lists: the thorough route, which can say exactly what is wrong."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain
from operator import mul
from typing import Any, cast

import msgspec
import numpy as np

from batchline_protos.codecs.elements import MAX_RANK, check_count, narrowed, unfit
from batchline_protos.datatypes import Array, DType, Shape
from batchline_protos.errors import InvalidInputError

_NON_FINITE = frozenset({"NaN", "Infinity", "-Infinity"})
_LARGEST_EXACT_FLOAT = 2**53


def tensor_from_values(values: object, dtype: DType, shape: Shape | None = None) -> Array:
    """`values` may be flat, or nested along any of the axes. Without `shape`, the nesting is the shape."""
    leaves, types, nesting = _flatten(values)
    shape = nesting if shape is None else shape
    check_count(len(leaves), shape)
    if leaves and not {*accumulate(nesting, mul)} <= {1, *accumulate(shape, mul)}:
        raise InvalidInputError(
            f"expected data that is flat or nested as {list(shape)}, got it nested as {list(nesting)}"
        )
    return _convert(leaves, types, dtype).reshape(shape)


def as_strict_json(text: bytes) -> bytes:
    """The standard library also reads a bare NaN, which tritonclient sends, and a byte-order mark."""
    return msgspec.json.encode(json.loads(text, parse_constant=bare_constant, parse_float=msgspec.Raw))


def bare_constant(name: str) -> object:
    """A bare NaN or infinity in a form that is valid JSON, and that only a tensor of floats will take."""
    return {"number": name}


def _flatten(values: object) -> tuple[Sequence[Any], set[type], Shape]:
    """The leaves, their types, and how they were nested."""
    level: Sequence[Any] = [values]
    nesting: list[int] = []
    while (types := set(map(type, level))) & {list, tuple}:
        if not types <= {list, tuple}:
            raise InvalidInputError(
                "expected rows of equal depth, got ragged data that mixes lists and values"
            )
        lengths = set(map(len, level))
        if len(lengths) > 1:
            raise InvalidInputError(
                f"expected rows of equal length, got ragged rows of {min(lengths)} and {max(lengths)} values"
            )
        if len(nesting) == MAX_RANK:
            raise InvalidInputError(f"expected data nested at most {MAX_RANK} deep, got deeper")
        nesting.append(lengths.pop())
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return level, types, tuple(nesting)


def _convert(leaves: Sequence[Any], types: set[type], dtype: DType) -> Array:
    convert = {"O": _string, "b": _boolean, "i": _integer, "u": _integer}.get(dtype.kind, _float)
    wide = np.dtype(np.float64) if convert is _float else dtype
    with suppress(OverflowError, UnicodeError):
        if convert is _string and types == {str}:
            return np.fromiter(map(str.encode, leaves), dtype, len(leaves))
        if convert is _boolean and types == {bool}:
            return np.frombuffer(bytearray(leaves), dtype)
        if types <= _PLAIN_TYPES[convert]:
            return narrowed(np.fromiter(leaves, wide, len(leaves)), dtype)
    flat: Array = np.empty(len(leaves), wide)
    for index, leaf in enumerate(leaves):
        try:
            flat[index] = convert(leaf)
        except (ValueError, OverflowError):
            raise unfit(leaf, dtype) from None
    return narrowed(flat, dtype)


def _string(leaf: object) -> bytes:
    if isinstance(leaf, str):
        return leaf.encode()
    if isinstance(leaf, bytes):
        return leaf
    raise ValueError


def _boolean(leaf: object) -> bool:
    if isinstance(leaf, int) and leaf in (0, 1):
        return bool(leaf)
    raise ValueError


def _integer(leaf: object) -> int:
    if type(leaf) is int:
        return leaf
    if isinstance(leaf, float) and leaf.is_integer() and abs(leaf) < _LARGEST_EXACT_FLOAT:
        return int(leaf)
    raise ValueError


def _float(leaf: object) -> float:
    if isinstance(leaf, float) or type(leaf) is int or (isinstance(leaf, str) and leaf in _NON_FINITE):
        return float(leaf)
    if leaf in map(bare_constant, _NON_FINITE):
        return float(cast(dict[str, str], leaf)["number"])
    raise ValueError


# What NumPy converts just as the function would.
_PLAIN_TYPES: dict[object, set[type]] = {
    _string: {bytes},
    _boolean: set(),
    _integer: {int},
    _float: {float, int},
}
