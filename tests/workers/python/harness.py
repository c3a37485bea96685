"""A Python model behind the real batcher, with no server."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np

import batchline
from batchline.models.loading import load_model
from batchline.models.source import ModelSource
from batchline.options import ModelOptions
from batchline_protos.declaration import Declaration
from batchline_workers.python.worker import PythonWorker

SCRIPTED = Path(__file__).with_name("scripted.py").read_text()
CONFIG = {
    "backend": "python",
    "max_batch_size": 4,
    "input": [
        {"name": "code", "data_type": "TYPE_STRING", "dims": [1]},
        {"name": "x", "data_type": "TYPE_FP32", "dims": [-1], "optional": True},
    ],
    "output": [
        {"name": "text", "data_type": "TYPE_STRING", "dims": [-1]},
        {"name": "y", "data_type": "TYPE_FP32", "dims": [-1]},
    ],
}
BATCHED = CONFIG | {"dynamic_batching": {}}


class Subject:
    def __init__(self, folder, source, config, **options):
        self.file = folder / "1" / "model.py"
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(source)
        found = ModelSource(
            "toy", self.file, PythonWorker, ModelOptions(**options), declared=Declaration(config)
        )
        with (
            patch("batchline.models.loader.find_versions", return_value=[found]),
            patch("batchline.models.loader.load_model", self._load),
        ):
            self.model = batchline.load(self.file, name="toy")
        self.close = self.model.close

    def _load(self, *arguments, **options):
        self.loaded = load_model(*arguments, **options)
        return self.loaded

    def submit(self, code, rows=1, x=None, outputs=(), **parameters):
        inputs = {"code": np.full((rows, 1), code, object)} | ({} if x is None else {"x": np.float32(x)})
        return self.model.submit(inputs, outputs, **parameters)

    def value(self, code, **request):
        return value_of(self.submit(code, **request))


def value_of(future):
    return json.loads(future.result()["text"][0])
