"""Small networks whose answers are easy to work out."""

from pathlib import Path

import numpy as np
import pytest

from tests.workers.xmodel.builder import Builder

SHARED = Path(__file__).parents[4] / "shared"
needs_shared_files = pytest.mark.skipif(not (SHARED / "xmodels").is_dir(), reason="needs AMD's sample files")

SHAPE = (1, 2, 4, 3)
PRELU = """
import numpy as np

def prelu(x, slope):
    return np.where(x > 0, x, x * slope)
"""


def times(model, source, factor, name=None):
    """A DPU subgraph's worth of ops that multiply by 1 or -1."""
    weights = (factor * np.eye(3, dtype=np.int8)).reshape(3, 1, 1, 3)
    result = model.conv(model.upload(source), weights, weights_fix_point=0, fix_point=source.fix_point)
    return model.download(result, name)


def copying(**dpu):
    """y is x, at fix point 6."""
    model = Builder()
    x = model.input("x", SHAPE, fix_point=6)
    with model.dpu(**dpu):
        y = times(model, x, 1)
    model.fix2float(y, name="y")
    return model


def two_of_everything():
    """Two inputs, two DPU subgraphs around a custom operator, and three outputs.

    first is -b; second is -Gain(a, 3), which is -3a where Gain multiplies; shares is the softmax of second.
    """
    model = Builder()
    b, a = model.input("b", SHAPE, fix_point=2), model.input("a", SHAPE, fix_point=4)
    with model.dpu():
        negated, kept = times(model, b, -1, "z_negated"), times(model, a, 1, "kept")
    model.fix2float(negated, name="first")
    gained = model.op("Gain", [model.fix2float(kept), model.constant([3.0])], offset=0.0, label="mine")
    fixed = model.float2fix(gained, 3)
    with model.dpu():
        second = times(model, fixed, -1)
    model.fix2float(second, name="second")
    model.op("softmax", model.fix2float(second), name="shares", axis=-1)
    return model


def folder_with(folder, model, source, **operators):
    """A model folder. `model` is a Builder or the path of a file."""
    if isinstance(model, Path):
        (folder / "model.xmodel").symlink_to(model)
    else:
        model.save(folder / "model.xmodel")
    (folder / "custom.py").write_text(source)
    lines = [f'{operator} = "custom.py:{function}"' for operator, function in operators.items()]
    (folder / "model.toml").write_text("\n".join(["[operators]", *lines]))
    return folder


def filled(*values, dtype=np.float32):
    """One row for each value."""
    return np.stack([np.full(SHAPE[1:], value, dtype) for value in values])
