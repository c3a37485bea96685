"""A repository with a model in each condition that the page must show."""

import numpy as np
from onnx import numpy_helper

from tests import graphs

MARKUP = "<img src=x onerror=alert(1)>"
AWKWARD_NAME = MARKUP + """ it's "$HOME" `id` #?%41 [é]"""

_PATCHES = """patches (float[batch, 3, 32, 32] image) => (float[batch, 10] scores)
    <int64[6] six = {0, 16, 4, 8, 4, 8}> {
    [conv1] a = Conv<pads = [1, 1, 1, 1]>(image, w1)
    [activation] b = Sinh(a)
    [conv2] c = Conv<pads = [1, 1, 1, 1]>(b, w2)
    [unfold] d = Reshape(c, six)
    [shuffle] e = Transpose<perm = [0, 1, 2, 4, 3, 5]>(d)
    [flatten] f = Flatten(e)
    [classifier] scores = MatMul(f, w3)
}"""


def patches():
    """QNN takes its convolutions, but neither Sinh nor a tensor of rank 6."""
    model, rng = graphs.parse(_PATCHES), np.random.default_rng(0)
    for name, shape in {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (16384, 10)}.items():
        weights = rng.normal(0, 0.05, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def add(repository, name, model=None, settings=""):
    folder = repository / name
    folder.mkdir(parents=True)
    if model is not None:
        graphs.save(folder, model, "model")
    if settings:
        (folder / "model.toml").write_text(settings)
    return folder


def fill(repository):
    add(repository, AWKWARD_NAME, graphs.identity("BYTES"))
    (add(repository, "broken") / "model.onnx").write_text("not a model")
    add(repository, "chain", settings='[[steps]]\nmodel = "echo"')
    add(repository, "echo", graphs.ECHO)
    add(repository, "fallen", graphs.PAIR, 'device = "vitisai"\nfallback = "cpu"')
    add(repository, "large", "large (float[rows, 30000] x) => (float[rows, 30000] y) { y = Neg(x) }")
    add(repository, "sum0", graphs.SUM0)
    versions = add(repository, "versioned")
    (versions / "config.pbtxt").write_text("version_policy { all {} }")
    add(versions, "1", graphs.identity("INT64"))
    add(versions, "2", graphs.FIXED)
    return repository
