"""Where one request's time and bytes went."""

from collections.abc import Iterable, Mapping
from typing import Self

from msgspec import Struct, field

from batchline_protos.datatypes import DATATYPES, Array


class Layer(Struct, frozen=True):
    """Bytes are the sizes of its tensors, not measured memory traffic. None is unknown."""

    name: str
    """A node of the user's own graph, unless the runtime added this work itself."""
    op: str
    device: str
    time_us: float
    bytes_read: int | None = None
    bytes_written: int | None = None
    cycles: int | None = None
    time_estimated: bool = False
    """The device timed only a group of layers, and this is the share that its cycles suggest."""


class Footprint(Struct, frozen=True):
    datatype: str
    shape: tuple[int, ...]
    bytes: int

    @classmethod
    def of(cls, tensor: Array) -> Self:
        size = sum(map(len, tensor.flat)) if tensor.dtype.hasobject else tensor.nbytes
        return cls(DATATYPES[tensor.dtype], tensor.shape, size)


class Totals(Struct, frozen=True):
    time_us: float
    cycles: int | None
    bytes_read: int | None
    bytes_written: int | None
    input_bytes: int
    output_bytes: int


class Profile(Struct, frozen=True):
    """A worker gives the layers, and the batcher adds what it knows of the request."""

    layers: tuple[Layer, ...]
    """In the order in which they ran."""
    emulated: bool = False
    notes: tuple[str, ...] = ()
    """What a reader must know so as not to misread the figures."""
    device: str = "cpu"
    threads: int = 1
    inputs: Mapping[str, Footprint] = field(default_factory=dict)
    outputs: Mapping[str, Footprint] = field(default_factory=dict)

    @property
    def totals(self) -> Totals:
        return Totals(
            round(sum(layer.time_us for layer in self.layers), 1),
            _known_sum(layer.cycles for layer in self.layers),
            _known_sum(layer.bytes_read for layer in self.layers),
            _known_sum(layer.bytes_written for layer in self.layers),
            sum(each.bytes for each in self.inputs.values()),
            sum(each.bytes for each in self.outputs.values()),
        )


def _known_sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
