"""The bodies of OpenAI's `/v1/embeddings`."""

from base64 import b64encode
from typing import Any, Literal

import msgspec
import numpy as np
import orjson
from msgspec import Struct

from batchline.tasks.counts import require_few
from batchline_protos.datatypes import Array
from batchline_protos.errors import InvalidInputError, parse_problem
from batchline_protos.messages import Parameter


class Asked(Struct):
    input: str | list[Any]
    model: str = ""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    truncate: bool | None = None
    prompt_name: str | None = None
    priority: Parameter | None = None
    timeout: Parameter | None = None


_decode = msgspec.json.Decoder(Asked).decode


def decode_asked(body: bytes) -> Asked:
    try:
        asked = _decode(body)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"expected a JSON object with 'input' and 'model': {parse_problem(error)}"
        ) from None
    if isinstance(asked.input, list) and not set(map(type, asked.input)) <= {str}:
        raise InvalidInputError(
            "input: expected a string or a list of strings. Token arrays are not supported, as they come "
            "from another tokenizer; in LangChain, set check_embedding_ctx_length=False"
        )
    if isinstance(asked.input, list):
        require_few(len(asked.input))
    return asked


def encode_embeddings(
    vectors: Array, encoding: str | None, model: str, tokens: Parameter, device: str
) -> bytes:
    rows = np.ascontiguousarray(vectors, "<f4")
    encoded = [b64encode(row).decode() for row in rows] if encoding == "base64" else rows
    document = {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(encoded)
        ],
        "model": model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "device": device,
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
