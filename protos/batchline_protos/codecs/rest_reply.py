"""Writes the body of a REST reply: strict JSON with flat data, followed by any binary tensors."""

import base64
import math
from functools import lru_cache

import numpy as np
import orjson

from batchline_protos.codecs.raw import raw_view
from batchline_protos.codecs.requests import about
from batchline_protos.datatypes import DATATYPES, DTYPES, Array, DType, Shape, Tensors
from batchline_protos.messages import Parameters, Reply

_START_OF_NULL = ord("n")
_MAX_SMALL_VALUES = 4096


def encode_reply(
    model: str, version: str, request_id: str, reply: Reply, binary_outputs: frozenset[str]
) -> tuple[bytes, list[bytes | memoryview]]:
    """Returns the JSON, and the binary tensors that follow it, which may be the reply's own memory."""
    opening = _opening.__wrapped__ if reply.parameters else _opening
    parts = [opening(model, version, reply.device, reply.parameters or None)]
    buffers = []
    for name, tensor in reply.outputs.items():
        parts.append(_description(name, tensor.dtype, tensor.shape, len(parts) == 1))
        if name in binary_outputs:
            buffers.append(raw_view(tensor))
            parts.append(b'"parameters":{"binary_data_size":%d}}' % len(buffers[-1]))
        else:
            parts += b'"data":', _json_data(name, tensor), b"}"
    parts.append(_closing(request_id))
    return b"".join(parts), buffers


def encode_small_reply(model: str, version: str, request_id: str, reply: Reply) -> bytes | None:
    """The same JSON, sooner, for a reply that is one small tensor of numbers. None for any other."""
    if len(reply.outputs) != 1 or reply.parameters:
        return None
    ((name, tensor),) = reply.outputs.items()
    start = _start_of_small_reply(model, version, reply.device, name, tensor.dtype, tensor.shape)
    return start and b"".join((start, _json_data(name, tensor), b"}", _closing(request_id)))


def encode_request(inputs: Tensors) -> bytes:
    tensors = [
        b'%b"data":%b}' % (_description(name, tensor.dtype, tensor.shape, True), _json_data(name, tensor))
        for name, tensor in inputs.items()
    ]
    return b'{"inputs":[%b]}' % b",".join(tensors)


def name_non_finite(data: bytes, tensor: Array) -> bytes:
    """orjson writes NaN and both infinities as null. Strings keep them apart, and the JSON valid."""
    if _START_OF_NULL not in data:
        return data
    odd = tensor[~np.isfinite(tensor)]
    names = np.where(np.isnan(odd), b'"NaN"', np.where(odd > 0, b'"Infinity"', b'"-Infinity"'))
    return data.replace(b"null", b"%b") % tuple(names.tolist())


def nested(tensor: Array) -> object:
    """For orjson to write as nested lists, with `text_or_base64` as its default."""
    if tensor.dtype.hasobject or not tensor.size:
        return tensor.tolist()
    # orjson writes only contiguous arrays of NumPy's own types, with at least one axis.
    plain = np.ascontiguousarray(tensor, np.float32 if tensor.dtype == DTYPES["BF16"] else None)
    text = name_non_finite(orjson.dumps(plain, None, orjson.OPT_SERIALIZE_NUMPY), plain)
    return orjson.Fragment(text if tensor.ndim else text[1:-1])


def text_or_base64(value: bytes) -> object:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def _json_data(name: str, tensor: Array) -> bytes:
    flat = tensor.ravel()
    if not flat.dtype.hasobject:
        return name_non_finite(orjson.dumps(flat, None, orjson.OPT_SERIALIZE_NUMPY), flat)
    try:
        return orjson.dumps(list(map(bytes.decode, flat.tolist())))
    except UnicodeDecodeError:
        raise about("output", name, "it holds bytes that are not UTF-8; ask for it as binary data") from None


def _closing(request_id: str) -> bytes:
    return b'],"id":%b}' % orjson.dumps(request_id) if request_id else b"]}"


# Most of a small reply is the same each time. These give such parts, as JSON objects that are left open.


@lru_cache(maxsize=1024)
def _opening(model: str, version: str, device: str, parameters: Parameters | None) -> bytes:
    fields = {
        "model_name": model,
        "model_version": version,
        "parameters": {**(parameters or {}), "device": device},
    }
    return orjson.dumps(fields)[:-1] + b',"outputs":['


@lru_cache(maxsize=4096)
def _description(name: str, dtype: DType, shape: Shape, is_first: bool) -> bytes:
    fields = orjson.dumps({"name": name, "datatype": DATATYPES[dtype], "shape": shape})[:-1]
    return b"%b%b," % (b"" if is_first else b",", fields)


@lru_cache(maxsize=4096)
def _start_of_small_reply(
    model: str, version: str, device: str, name: str, dtype: DType, shape: Shape
) -> bytes | None:
    if dtype.hasobject or math.prod(shape) > _MAX_SMALL_VALUES:
        return None
    return _opening(model, version, device, None) + _description(name, dtype, shape, True) + b'"data":'
