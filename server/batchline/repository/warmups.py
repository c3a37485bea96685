"""Makes the requests that a config's model_warmup describes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from batchline.repository.files import inside
from batchline_protos.codecs.raw import decode_raw
from batchline_protos.datatypes import Array, Tensors, dtype_of
from batchline_protos.declaration import declared_datatype
from batchline_protos.errors import InvalidInputError, SetupError, shown
from batchline_protos.samples import random_tensor
from batchline_protos.signature import TensorSpec

_MAX_ELEMENTS = 1 << 27
_MAX_RUNS = 10_000
_MAX_RANK = 32


def read_warmups(config: Mapping[str, Any], origin: str, folder: Path) -> list[Tensors]:
    """A request that is to run several times is listed that often."""
    requests: list[Tensors] = []
    elements = 0
    for warmup in config["model_warmup"]:
        where = f"{origin}: model_warmup {shown(warmup['name'])}"
        rows = [warmup["batch_size"] or 1] if config["max_batch_size"] else []
        runs = warmup["count"] or 1
        if len(requests) + runs > _MAX_RUNS:
            raise SetupError(f"{where} makes more than {_MAX_RUNS:,} runs in all; lower its count")
        inputs = {}
        for name, given in warmup["inputs"].items():
            shape = (*rows, *given["dims"])
            elements += math.prod(shape)
            if min(shape, default=1) < 1 or len(shape) > _MAX_RANK or elements > _MAX_ELEMENTS:
                raise SetupError(
                    f"{where}: input {shown(name)} can't have shape {shown(list(shape))}; give sizes from 1, "
                    f"and at most {_MAX_ELEMENTS:,} elements in all"
                )
            try:
                inputs[name] = np.broadcast_to(_row(given, folder), shape).copy()
            except InvalidInputError as error:
                raise SetupError(f"{where}: input {shown(name)}: {error}") from None
        requests += [inputs] * runs
    return requests


def _row(given: Mapping[str, Any], folder: Path) -> Array:
    datatype, shape = declared_datatype(given), tuple(given["dims"])
    dtype = dtype_of(datatype)
    if "input_data_file" in given:
        file = inside(folder, f"warmup/{given['input_data_file']}", "input_data_file")
        return decode_raw(file.read_bytes(), dtype, shape)
    if given.get("random_data"):
        return random_tensor(TensorSpec("", datatype, shape), shape, np.random.default_rng(0))
    return np.full(shape, b"" if datatype == "BYTES" else 0, dtype)
