"""What another server's configuration says of a model, beyond the options that are also ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from batchline_protos.datatypes import Tensors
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


def declared_signature(config: Mapping[str, Any]) -> Signature:
    """The tensors of a ModelConfig, as callers see them."""
    batch_axis = [-1] if config.get("max_batch_size") else []

    def spec(tensor: Mapping[str, Any]) -> TensorSpec:
        datatype = tensor.get("data_type", "").removeprefix("TYPE_").replace("STRING", "BYTES")
        return TensorSpec(
            tensor["name"], datatype, [*batch_axis, *tensor.get("dims", ())], tensor.get("optional", False)
        )

    return Signature(tuple(map(spec, config.get("input", ()))), tuple(map(spec, config.get("output", ()))))
