"""Triton's classification extension: an output's highest scores, as `score:index[:label]`."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np
from msgspec.structs import replace

from batchline.models.descriptions import model_config
from batchline.models.model import Model
from batchline_protos.codecs.requests import about
from batchline_protos.datatypes import Array
from batchline_protos.errors import ModelError
from batchline_protos.messages import Reply

_LEAST_SELECTED = 512
"""Fewer scores than this are quicker to sort whole."""


def classifier(model: Model, counts: Mapping[str, int]) -> Callable[[Reply], Reply]:
    """`counts` is how many classes are wanted of each output. Raises InvalidInputError for one that holds
    no scores."""
    for spec in model.facts.signature.outputs:
        if spec.name in counts and spec.datatype in ("BYTES", "BOOL"):
            raise about("output", spec.name, f"'classification' needs numbers, and this is {spec.datatype}")

    def classify(reply: Reply) -> Reply:
        outputs, labels = dict(reply.outputs), model.declared.labels
        for name, count in counts.items():
            # A Python model may leave an output out, or send it as another datatype.
            if (scores := outputs.get(name)) is None:
                continue
            if scores.dtype.hasobject:
                raise ModelError(f"output {name!r}: 'classification' needs numbers, and the model gave BYTES")
            has_rows = _has_rows(model, scores)
            rows = scores.reshape(len(scores), prod(scores.shape[1:])) if has_rows else scores.reshape(1, -1)
            best = _best(rows, count, labels.get(name) or labels.get("", ()))
            outputs[name] = best if has_rows else best[0]
        return replace(reply, outputs=outputs)

    return classify


def _has_rows(model: Model, scores: Array) -> bool:
    if model.facts.config or model.declared.config:
        return bool(scores.ndim and model_config(model)["max_batch_size"])
    return scores.ndim > 1 or (scores.ndim == 1 and model.facts.verdict.independent)


def _best(rows: Array, count: int, labels: Sequence[str]) -> Array:
    """Equal scores keep their order, and NaN comes last."""
    whole = rows.dtype.kind in "iu"
    rows = rows if whole or rows.itemsize > 2 else rows.astype(np.float32)
    # Negation would wrap the lowest integer around, but inversion reverses the order of them all.
    order = _lowest(~rows if whole else -rows, count)
    scores = np.take_along_axis(rows, order, axis=1)

    def element(score: float, index: int) -> bytes:
        label = f":{labels[index]}" if index < len(labels) and labels[index] else ""
        return f"{score:{'d' if whole else 'f'}}:{index}{label}".encode()

    elements = list(map(element, scores.ravel().tolist(), order.ravel().tolist()))
    return np.array(elements, dtype=object).reshape(order.shape)


def _lowest(keys: Array, count: int) -> Array:
    """The first `count` columns of a stable sort's order, without sorting the rest."""
    if keys.size >= _LEAST_SELECTED and count < keys.shape[1] // 4:
        last = np.partition(keys, count - 1)[:, count - 1, None]
        rows, columns = np.divmod(np.flatnonzero(keys <= last), keys.shape[1])
        counts = np.bincount(rows, minlength=len(keys))
        # Ties make more candidates, and NaN makes none.
        if counts.min() >= count:
            order = columns[np.lexsort((keys[rows, columns], rows))]
            lowest: Array = order[(counts.cumsum() - counts)[:, None] + np.arange(count)]
            return lowest
    return np.argsort(keys, kind="stable")[:, :count]
