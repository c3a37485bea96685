"""The test models that the `onnx` package ships or generates, with their inputs."""

import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests

from batchline_protos.datatypes import as_tensor


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    """Those that are tensors."""


@cache
def operator_cases():
    with warnings.catch_warnings(action="ignore"):
        return [_case(each.name, each.model, each.data_sets[0][0]) for each in load_model_tests(kind="node")]


def graph_cases():
    for folder in sorted(Path(DATA_DIR, "simple").iterdir()):
        files = sorted(folder.glob("test_data_set_0/input_*.pb"))
        yield _case(folder.name, onnx.load(folder / "model.onnx"), map(onnx.load_tensor, files))


def network_cases():
    """Published networks, with constants for weights."""
    for path in sorted(Path(DATA_DIR, "light").glob("*.onnx")):
        image = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
        yield _case(path.stem, onnx.load(path), [image])


def _case(name, model, values):
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    inputs = {
        name: as_tensor(numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)
        for name, value in zip(names, values, strict=False)
        if not (value is None or isinstance(value, list))
    }
    return Case(name.removeprefix("test_"), model, inputs)
