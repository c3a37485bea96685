"""The mosec service for JPEGs: one stage that decodes, resizes, runs the model and picks the labels."""

import numpy as np
import orjson
from engine import Tensors
from imagenet import best_labels, prepared
from mosec_worker import OnnxWorker, serve


class JpegWorker(OnnxWorker):
    def deserialize(self, data: bytes) -> Tensors:
        return prepared(data)

    def serialize(self, data: np.ndarray) -> bytes:
        return orjson.dumps({"predictions": [best_labels(data[0])]})


if __name__ == "__main__":
    serve(JpegWorker)
