"""A tensor's `reshape`: callers see its `dims`, and the model another shape of the same size."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchline_protos.datatypes import Array
from batchline_workers.python.triton.config import Config


@dataclass(frozen=True)
class Reshape:
    source: Sequence[int]
    target: Sequence[int]

    def __call__(self, array: Array) -> Array:
        """Free axes keep their sizes, in order. Raises ValueError if the sizes don't add up."""
        free = iter([size for size, axis in zip(array.shape, self.source, strict=False) if axis == -1])
        return array.reshape([next(free, -1) if axis == -1 else axis for axis in self.target])


def reshapes(config: Config, role: str) -> dict[str, Reshape]:
    """By name, for the inputs or the outputs that have one."""
    rows = [-1] if config["max_batch_size"] else []
    found = {}
    for tensor in config[role]:
        if "reshape" in tensor:
            outer, inner = rows + tensor["dims"], rows + tensor["reshape"].get("shape", [])
            found[tensor["name"]] = Reshape(outer, inner) if role == "input" else Reshape(inner, outer)
    return found
