"""What `batchline doctor` reports. As JSON, these are its output."""

from typing import Literal

from msgspec import Struct


class Link(Struct, frozen=True):
    name: Literal["hardware", "driver", "runtime", "provider"]
    present: bool | None
    """None where that can't be told."""
    detail: str
    fix: str = ""


class Benchmark(Struct, frozen=True):
    datatype: Literal["FP32", "INT8"]
    shape: tuple[int, int, int]
    """The rows, the width of the square weights, and how many products follow each other."""
    operations_per_second: float
    error: float
    """The largest difference from NumPy, over the largest magnitude."""


class Finding(Struct, frozen=True):
    device: str
    state: Literal["works", "emulated", "missing", "fails", "unchecked"]
    kind: str = ""
    chain: tuple[Link, ...] = ()
    problem: str = ""
    fix: str = ""
    benchmarks: tuple[Benchmark, ...] = ()
    note: str = ""


def first_missing(chain: tuple[Link, ...]) -> Link | None:
    return next((link for link in chain if link.present is False), None)


def broken(device: str, kind: str, chain: tuple[Link, ...], link: Link) -> Finding:
    return Finding(device, "missing", kind, chain, f"{link.name}: {link.detail}", link.fix)
