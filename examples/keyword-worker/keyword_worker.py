"""A worker whose model file is a list of keywords, and which counts them in each text."""

import numpy as np

from batchline import ModelFacts, TensorSpec, Worker


class KeywordWorker(Worker):
    suffixes = (".keywords",)
    inputs = (TensorSpec("text", "BYTES", [-1]),)
    outputs = (TensorSpec("hits", "INT64", [-1]),)
    independent_rows = True

    def load(self) -> ModelFacts:
        self.keywords = set(self.path.read_text(encoding="utf-8-sig").lower().split())
        return super().load()

    def infer(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        texts = [text.decode(errors="replace").lower().split() for text in inputs["text"]]
        return {"hits": np.array([sum(word in self.keywords for word in words) for words in texts], np.int64)}
