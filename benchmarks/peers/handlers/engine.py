"""Runs a peer's batch in as few ONNX Runtime calls as its settings allow."""

import json
import os
from collections import defaultdict

import numpy as np
import onnxruntime

SETTINGS = json.loads(os.environ["BENCHMARK_SETTINGS"])

Tensors = dict[str, np.ndarray]


def open_session(path: str | os.PathLike[str]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = SETTINGS["threads"]
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(SETTINGS["spin"])))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class Engine:
    def __init__(self) -> None:
        self._session = open_session(SETTINGS["model_path"])
        self._lengths_vary = -1 in SETTINGS["inputs"][0]["shape"]

    def run(self, requests: list[Tensors]) -> list[np.ndarray]:
        """Takes requests of one row each, computes every output, and returns the first of each request."""
        if len(requests) == 1:
            return self._session.run(None, requests[0])[:1]
        if not self._lengths_vary:
            return self._run_joined(_stack(requests))
        if SETTINGS["pad"]:
            return self._run_joined(_pad(requests))
        return self._run_by_length(requests)

    def _run_joined(self, batch: Tensors) -> list[np.ndarray]:
        return list(self._session.run(None, batch)[0][:, np.newaxis])

    def _run_by_length(self, requests: list[Tensors]) -> list[np.ndarray]:
        groups = defaultdict(list)
        for place, request in enumerate(requests):
            groups[_length(request)].append(place)
        answers: dict[int, np.ndarray] = {}
        for places in groups.values():
            batch = _stack([requests[place] for place in places])
            answers.update(zip(places, self._run_joined(batch), strict=True))
        return [answers[place] for place in range(len(requests))]


def _length(request: Tensors) -> int:
    return request["input_ids"].size


def _stack(requests: list[Tensors]) -> Tensors:
    return {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}


def _pad(requests: list[Tensors]) -> Tensors:
    shape = (len(requests), max(map(_length, requests)))
    batch = {name: np.zeros(shape, array.dtype) for name, array in requests[0].items()}
    for row, request in enumerate(requests):
        for name, array in request.items():
            batch[name][row, : array.size] = array[0]
    return batch
