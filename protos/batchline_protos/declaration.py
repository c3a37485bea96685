"""What another server's configuration says of a model, beyond the options that are also ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from batchline_protos.datatypes import Shape, Tensors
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
