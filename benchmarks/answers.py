"""Checks a server's answers against plain ONNX Runtime's."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto

import numpy as np

from benchmarks.client import Client, RequestError
from benchmarks.models import Model, Tensors

TOLERANCE = 1e-5
"""The largest error allowed, relative to the expected answer's largest magnitude."""

_CALLERS = 4


class Outcome(Enum):
    RIGHT = auto()
    WRONG = auto()
    FAILED = auto()


def difference(answer: np.ndarray, expected: np.ndarray) -> float:
    """The largest absolute error; infinite for an answer of the wrong shape or with a NaN."""
    if answer.shape != expected.shape or np.isnan(answer).any():
        return math.inf
    return float(np.abs(answer - expected).max())


def judge(answer: np.ndarray, expected: np.ndarray) -> Outcome:
    agrees = difference(answer, expected) <= TOLERANCE * np.abs(expected).max()
    return Outcome.RIGHT if agrees else Outcome.WRONG


def check(client: Client, request: Tensors, expected: np.ndarray) -> Outcome:
    try:
        return judge(client.infer(request), expected)
    except RequestError:
        return Outcome.FAILED


def check_examples(client: Client, model: Model) -> Counter[Outcome]:
    """Sends every example once, several at a time so that they can share batches."""
    examples = model.examples
    with ThreadPoolExecutor(_CALLERS) as callers:
        return Counter(callers.map(lambda example: check(client, *example), examples))
