"""Sizes that are known only at run time, as products of symbols. Equal expressions are equal sizes."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, order=True)
class Symbol:
    name: str
    roots: frozenset[str]
    """The input dimensions that it is computed from."""
    is_size: bool = True
    """False where it may be negative or fractional."""
    caps: "Dim | None" = None
    """Set where it is the smaller of this size and a constant above 1."""


@dataclass(frozen=True)
class Product:
    factor: int
    symbols: tuple[Symbol, ...]
    """Sorted, and never empty."""

    def __mul__(self, other: "Dim") -> "Dim":
        factor, symbols = _parts(other)
        return _product(self.factor * factor, self.symbols + symbols)

    __rmul__ = __mul__


Dim: TypeAlias = int | Product
Shape: TypeAlias = tuple[Dim, ...]


def _parts(dim: Dim) -> tuple[int, tuple[Symbol, ...]]:
    return (dim.factor, dim.symbols) if isinstance(dim, Product) else (dim, ())


def _product(factor: int, symbols: Iterable[Symbol]) -> Dim:
    ordered = tuple(sorted(symbols))
    return Product(factor, ordered) if factor and ordered else factor


def roots(value: object) -> frozenset[str]:
    symbols = value.symbols if isinstance(value, Product) else ()
    return frozenset().union(*(symbol.roots for symbol in symbols))


def variable(name: str) -> Product:
    return Product(1, (Symbol(name, frozenset({name})),))


def opaque(operation: str, *operands: object, is_size: bool = True, caps: Dim | None = None) -> Product:
    """A result of which little is known but what it is computed from."""
    # A digest, since names that spelled their operands out would double at every residual connection.
    spelling = [
        (each.factor, [s.name for s in each.symbols]) if isinstance(each, Product) else each
        for each in operands
    ]
    name = hashlib.blake2b(repr((operation, spelling)).encode(), digest_size=16).hexdigest()
    return Product(1, (Symbol(name, frozenset().union(*map(roots, operands)), is_size, caps),))


def is_size(value: object) -> bool:
    if isinstance(value, Product):
        return value.factor > 0 and all(symbol.is_size for symbol in value.symbols)
    return isinstance(value, int) and value >= 0


def is_capped(dim: Dim, size: Dim) -> bool:
    factor, symbols = _parts(dim)
    return factor == 1 and [symbol.caps for symbol in symbols] == [size]


def volume(shape: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def total(sizes: Sequence[Dim]) -> Dim:
    terms = [_parts(size) for size in sizes if size != 0] or [(0, ())]
    if len({symbols for _, symbols in terms}) == 1:
        return _product(sum(factor for factor, _ in terms), terms[0][1])
    return opaque("sum", *sizes)


def _cancel(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    (above, upper), (below, lower) = _parts(dividend), _parts(divisor)
    common = math.gcd(above, below) or 1
    return (
        _product(above // common, (Counter(upper) - Counter(lower)).elements()),
        _product(below // common, (Counter(lower) - Counter(upper)).elements()),
    )


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless the division leaves no remainder, whatever the symbols stand for."""
    above, below = _cancel(dividend, divisor)
    return above if below == 1 else None


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    above, below = _cancel(dividend, divisor)
    if isinstance(above, int) and isinstance(below, int):
        return above // below
    return above if below == 1 else opaque("quotient", above, below)


def common_size(sizes: Iterable[Dim]) -> Dim:
    """The size of axes that an operator requires to be equal. It keeps the roots of all of them."""
    distinct = list(dict.fromkeys(sizes))
    uncapped = [size for size in distinct if not any(is_capped(size, other) for other in distinct)]
    return uncapped[0] if len(uncapped) == 1 else opaque("common", *uncapped)


def broadcast_size(sizes: Iterable[Dim]) -> Dim:
    stretched = [size for size in sizes if size != 1]
    fixed = [size for size in stretched if isinstance(size, int)]
    return common_size(fixed or stretched or [1])


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    return tuple(
        broadcast_size(shape[axis] for shape in shapes if len(shape) >= -axis) for axis in range(-rank, 0)
    )
