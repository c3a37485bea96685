"""Made-up inputs for a signature, for warming up, probing and showing a request that works."""

import math

import numpy as np

from batchline_protos.datatypes import FLOATS, Array, Shape, Tensors
from batchline_protos.signature import Signature, TensorSpec

_MAX_SAMPLE_ELEMENTS = 1 << 25


def sample_inputs(signature: Signature, free_size: int = 8) -> Tensors | None:
    """Ones for every required input: one row where the batch is free, and `free_size` on other free axes.
    None if that would be unreasonably large."""
    named_sizes: dict[str, int] = {}
    shapes = {spec: _sample_shape(spec, free_size, named_sizes) for spec in signature.required_inputs}
    if sum(map(math.prod, shapes.values())) > _MAX_SAMPLE_ELEMENTS:
        return None
    return {
        spec.name: np.full(shape, b"text" if spec.datatype == "BYTES" else 1, spec.dtype)
        for spec, shape in shapes.items()
    }


def random_tensor(spec: TensorSpec, shape: Shape, rng: np.random.Generator) -> Array:
    """Integers are 0 or 1, which suits token ids, masks and indices alike."""
    if spec.datatype in FLOATS:
        return rng.random(shape).astype(spec.dtype)
    bits = rng.integers(0, 2, shape)
    if spec.datatype == "BYTES":
        return np.array([b"text", b"another"], dtype=object)[bits]
    return bits.astype(spec.dtype)


def _sample_shape(spec: TensorSpec, free_size: int, named_sizes: dict[str, int]) -> Shape:
    declared = (-1,) if spec.shape is None else spec.shape
    is_image = len(declared) == 4 and declared[3] not in (1, 3)
    shape = []
    for axis, dimension in enumerate(declared):
        guess = 1 if axis == 0 else 3 if axis == 1 and is_image else free_size
        if isinstance(dimension, str):
            shape.append(named_sizes.setdefault(dimension, guess))
        else:
            shape.append(guess if dimension == -1 else dimension)
    return tuple(shape)
