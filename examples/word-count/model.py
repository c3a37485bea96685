import numpy as np

from batchline import TensorSpec, Worker


class WordCount(Worker):
    inputs = (TensorSpec("text", "BYTES", [-1]),)
    outputs = (TensorSpec("words", "INT64", [-1]),)
    independent_rows = True

    def infer(self, inputs):
        return {"words": np.array([len(text.split()) for text in inputs["text"]], np.int64)}
