"""A task's reply, taken apart into one prediction for each picture or text."""

import numpy as np
import orjson

from batchline_protos.codecs.rest_reply import nested, text_or_base64
from batchline_protos.messages import Reply


def encode_predictions(name: str, version: str, gives: str, reply: Reply, count: int) -> bytes:
    """`count` is the number of items. An output without a row for each is given whole to each."""
    predictions: list[object]
    if gives == "labels":
        predictions = [
            [{"label": label, "score": nested(np.asarray(score))} for label, score in zip(*row, strict=True)]
            for row in zip(reply["label"], reply["score"], strict=True)
        ]
    else:
        predictions = [
            {
                output: nested(tensor[row, ...] if tensor.shape[:1] == (count,) else tensor)
                for output, tensor in reply.outputs.items()
            }
            for row in range(count)
        ]
    document = {"model_name": name, "model_version": version, "device": reply.device}
    return orjson.dumps(document | {"predictions": predictions}, text_or_base64)
