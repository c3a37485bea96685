"""The worker that turns pictures into a model's input."""

from pathlib import Path

import numpy as np

from batchline_protos.errors import BatchlineError
from batchline_protos.messages import Batch, Result
from batchline_protos.signature import TensorSpec
from batchline_workers.tasks.pictures import read_pixels
from batchline_workers.tasks.preprocessing import Preprocessing
from batchline_workers.worker import Worker, WorkerOptions


class ImageReader(Worker):
    independent_rows = True
    concurrency = None  # Pillow releases the GIL while it decodes and resizes.
    inputs = (TensorSpec("image", "BYTES", (-1,)),)

    def __init__(self, taken: TensorSpec, steps: Preprocessing) -> None:
        super().__init__(Path(), WorkerOptions())
        self._output = TensorSpec(taken.name, taken.datatype, (-1, *steps.shape))
        self.outputs = (self._output,)
        self._steps = steps
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in (steps.mean, steps.std))
        self._factor, self._offset = (steps.scale / std).astype(np.float32), (mean / std).astype(np.float32)

    def run(self, batch: Batch) -> Result:
        steps, pictures = self._steps, batch.inputs["image"]
        tensor = np.zeros((len(pictures), *steps.shape), np.float32)
        planes = tensor if steps.layout == "NCHW" else tensor.transpose(0, 3, 1, 2)
        errors: dict[int, BatchlineError] = {}
        start = 0
        for position, rows in enumerate(batch.rows):
            try:
                for row in range(start, start + rows):
                    planes[row] = read_pixels(pictures[row], steps).transpose(2, 0, 1)
            except BatchlineError as error:
                errors[position] = type(error)(str(error))  # Its frames would keep the pixels alive.
            start += rows
        planes *= self._factor
        planes -= self._offset
        return Result({self._output.name: tensor.astype(self._output.dtype, copy=False)}, errors=errors)
