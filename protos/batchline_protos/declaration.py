"""What another server's configuration says of a model, beyond the options that are also ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from batchline_protos.datatypes import Array, Shape, Tensors
from batchline_protos.signature import Signature, TensorSpec


@dataclass(frozen=True)
class Declaration:
    config: Mapping[str, Any] = field(default_factory=dict)
    """Triton's ModelConfig in its JSON form. Empty if the model came with none."""
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By output. Under "" are those for any output."""
    warmups: Sequence[Tensors] = ()
    lenient: bool = False
    """It came from amdinfer, whose callers send one sample, with no batch axis and under any name."""


@dataclass(frozen=True)
class Reshape:
    """The free sizes of one shape are those of the other, in order. Raises ValueError for a tensor that
    doesn't fit."""

    before: Shape
    after: Shape

    def __call__(self, tensor: Array) -> Array:
        free = (size for size, declared in zip(tensor.shape, self.before, strict=True) if declared == -1)
        return tensor.reshape([next(free) if size == -1 else size for size in self.after])

    @property
    def keeps_rows(self) -> bool:
        return self.before[:1] == self.after[:1] == (-1,)


def declared_datatype(tensor: Mapping[str, Any]) -> str:
    """In the protocol's spelling. Empty if the config gives none."""
    name: str = tensor.get("data_type", "").removeprefix("TYPE_")
    return {"STRING": "BYTES", "INVALID": ""}.get(name, name)


def declared_shape(config: Mapping[str, Any], dims: Sequence[int]) -> Shape:
    """With the batch axis, if the config implies one."""
    return (-1, *dims) if config.get("max_batch_size") else tuple(dims)


def declared_signature(config: Mapping[str, Any]) -> Signature:
    """The tensors of a ModelConfig, as callers see them."""

    def spec(tensor: Mapping[str, Any]) -> TensorSpec:
        shape = declared_shape(config, tensor.get("dims", ()))
        return TensorSpec(tensor["name"], declared_datatype(tensor), shape, tensor.get("optional", False))

    return Signature(tuple(map(spec, config.get("input", ()))), tuple(map(spec, config.get("output", ()))))
