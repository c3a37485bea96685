"""A mosec service that tokenizes, pads and pools. A long list is sorted, as sentence-transformers does."""

from base64 import b64encode
from pathlib import Path

import mosec
import numpy as np
import orjson
from engine import SETTINGS, open_session
from mosec_worker import serve
from tokenizers import Encoding, Tokenizer, set_max_threads

FOLDER = Path(SETTINGS["model_path"])
MAX_ROWS = 32


class Embedder(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        set_max_threads(1)
        self._session = open_session(FOLDER / "onnx" / "model.onnx")
        self._tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json")).compile()

    def deserialize(self, data: bytes) -> tuple[str, ...]:
        return tuple(orjson.loads(data)["input"])

    def forward(self, data: tuple[str, ...] | list[tuple[str, ...]]) -> np.ndarray | list[np.ndarray]:
        # mosec passes a list only when batching is on.
        if isinstance(data, tuple):
            return self._embed(list(data))
        vectors = self._embed([text for texts in data for text in texts])
        return np.split(vectors, np.cumsum([len(texts) for texts in data[:-1]], dtype=int))

    def serialize(self, data: np.ndarray) -> bytes:
        rows = [{"index": index, "embedding": b64encode(row).decode()} for index, row in enumerate(data)]
        return orjson.dumps({"data": rows})

    def _embed(self, texts: list[str]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch(texts, padding=None)
        order = np.argsort([len(encoding) for encoding in encodings])
        pieces = [order[start : start + MAX_ROWS] for start in range(0, len(order), MAX_ROWS)]
        vectors = np.concatenate([self._run([encodings[place] for place in piece]) for piece in pieces])
        return vectors[np.argsort(order)]

    def _run(self, encodings: list[Encoding]) -> np.ndarray:
        ids, mask, types = np.zeros((3, len(encodings), max(map(len, encodings))), np.int64)
        for row, encoding in enumerate(encodings):
            ids[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
        (hidden,) = self._session.run(
            None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        )
        total = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
        return total / np.linalg.norm(total, axis=1, keepdims=True)


if __name__ == "__main__":
    serve(Embedder)
