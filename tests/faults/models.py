"""The models of the seeded run. Their arithmetic is exact, so an answer is right only if it is equal."""

import numpy as np

from tests import graphs

MODELS = ("plain", "padded", "python", "pipeline", "device")
PYTHON_QUEUE = 100
RAISE, EXIT, HANG = -1.0, -2.0, -3.0
"""As a row's last value, these tell the Python model to misbehave."""

PADDED = """padded (float[rows, length, 4] x, int64[rows, length] mask) => (float[rows, length, 4] y)
        <int64[1] middle = {1}, int64[1] last = {2}> {
    wide = Unsqueeze(mask, last)
    kept = Cast<to = 1>(wide)
    weighted = Mul(x, kept)
    total = ReduceSum(weighted, middle)
    y = Add(x, total)
}"""
PYTHON = f"""
import os, threading
from batchline import TensorSpec, Worker

class Increment(Worker):
    inputs = (TensorSpec("x", "FP32", [-1, 4]),)
    outputs = (TensorSpec("y", "FP32", [-1, 4]),)
    independent_rows = True

    def load(self):
        self.path.with_name("pid").write_text(str(os.getpid()))
        return super().load()

    def infer(self, inputs):
        orders = inputs["x"][:, 3]
        if {EXIT} in orders:
            os._exit(3)
        if {HANG} in orders:
            threading.Event().wait()
        if {RAISE} in orders:
            raise LookupError("as ordered")
        return {{"y": inputs["x"] + 1}}
"""
PIPELINE = """steps = [
    {model = "plain", outputs = {y = "scaled"}},
    {model = "python", inputs = {x = "scaled"}},
]"""


def scaling(factor):
    return graphs.linear(np.eye(4, dtype=np.float32) * factor)


def publish_plain(repository, factor):
    """Each update multiplies by one more than the last, so an answer shows which one gave it."""
    (repository / "plain").mkdir(exist_ok=True)
    graphs.save(repository / "plain", scaling(factor), "model")


def write_repository(repository):
    publish_plain(repository, 1)
    files = {
        "python/model.py": PYTHON,
        "python/model.toml": f"run_timeout_seconds = 2\nmax_queue = {PYTHON_QUEUE}",
        "pipeline/model.toml": PIPELINE,
        "padded/model.toml": "",
        "device/model.toml": 'device = "qnn"\nfallback = "cpu"\nmax_batch_size = 4',
    }
    for name, text in files.items():
        (repository / name).parent.mkdir(exist_ok=True)
        (repository / name).write_text(text)
    graphs.save(repository / "padded", PADDED, "model")
    graphs.save(repository / "device", scaling(-2), "model")


def rows_of(number, count):
    """Flat values. No two rows of a run are alike, and half precision holds them."""
    digits = [float(number & 255), float(number >> 8 & 255), float(number >> 16)]
    return [value for row in range(1, count + 1) for value in (*digits, float(row))]


def tensors_of(model, values):
    """The name, datatype, shape and flat values of each input."""
    count = len(values) // 4
    if model == "padded":
        return [("x", "FP32", [1, count, 4], values), ("mask", "INT64", [1, count], [1] * count)]
    return [("x", "FP32", [count, 4], values)]


def answer_of(model, values, plain_factor):
    match model:
        case "plain":
            return [value * plain_factor for value in values]
        case "padded":
            totals = [sum(values[column::4]) for column in range(4)]
            return [value + totals[place % 4] for place, value in enumerate(values)]
        case "python":
            return [value + 1 for value in values]
        case "pipeline":
            return [value * plain_factor + 1 for value in values]
        case "device":
            return [value * -2 for value in values]
