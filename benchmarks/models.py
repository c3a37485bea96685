"""Each model with the requests sent to it and plain ONNX Runtime's answers to them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks import WORKSPACE, graphs

Tensors = dict[str, np.ndarray]

CHECKED_REQUESTS = 16


@dataclass(frozen=True)
class Model:
    build: Callable[[], onnx.ModelProto]
    draw_request: Callable[[np.random.Generator], Tensors]
    lengths_vary: bool = False

    @property
    def name(self) -> str:
        return self.build.__name__

    @cached_property
    def path(self) -> Path:
        """The model's file, built on first use."""
        path = WORKSPACE / "models" / f"{self.name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".unfinished")
            unfinished.write_bytes(self.build().SerializeToString())
            unfinished.replace(path)
        return path

    @property
    def engine_path(self) -> Path:
        """What plain ONNX Runtime loads."""
        return self.path

    @cached_property
    def load_requests(self) -> list[Tensors]:
        """What the load generator cycles through. Values don't affect speed, so one shape needs one."""
        return self._draw(512 if self.lengths_vary else 1, seed=1)

    @cached_property
    def examples(self) -> list[tuple[Tensors, np.ndarray]]:
        """Requests and their answers. They differ from each other and from the load, so a mix-up shows."""
        session = onnxruntime.InferenceSession(self.engine_path, providers=["CPUExecutionProvider"])
        return [(request, session.run(None, request)[0]) for request in self._draw(CHECKED_REQUESTS, seed=2)]

    def _draw(self, count: int, seed: int) -> list[Tensors]:
        random = np.random.default_rng(seed)
        return [self.draw_request(random) for _ in range(count)]


def _floats(values: np.ndarray) -> Tensors:
    # Rounding fixes how many digits a JSON body carries.
    return {"x": values.round(6).astype(np.float32)[np.newaxis]}


def _features(random: np.random.Generator) -> Tensors:
    return _floats(random.standard_normal(graphs.FEATURES))


def _image(random: np.random.Generator) -> Tensors:
    # Without a tint, all noise images would have nearly the same answer.
    tint = random.uniform(0.5, 1, (graphs.IMAGE_SHAPE[0], 1, 1))
    return _floats(random.random(graphs.IMAGE_SHAPE) * tint)


def _text(shortest: int, longest: int, random: np.random.Generator) -> Tensors:
    ids = random.integers(1000, 29000, (1, random.integers(shortest, longest, endpoint=True)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


MLP = Model(graphs.mlp, _features)
POOL = Model(graphs.pool, _image)
TILE = Model(graphs.tile, _features)
RESNET = Model(graphs.resnet, _image)
MINILM = Model(graphs.minilm, partial(_text, 8, 128), lengths_vary=True)
MINILM_SHORT = Model(graphs.minilm, partial(_text, 4, 24), lengths_vary=True)
MINILM_EVEN = Model(graphs.minilm, partial(_text, 16, 16))
MINILM_QUANTIZED = Model(graphs.quantized_minilm, partial(_text, 15, 16), lengths_vary=True)
BAG_OF_WORDS = Model(graphs.bag_of_words, partial(_text, 4, 24), lengths_vary=True)
