"""Writes the body of a REST reply: strict JSON with flat data, followed by any binary tensors."""

import base64
from functools import lru_cache

import numpy as np
import orjson

from batchline_protos.codecs.raw import encode_raw
from batchline_protos.codecs.requests import about
from batchline_protos.datatypes import DATATYPES, DTYPES, Array, DType, Shape, Tensors
from batchline_protos.messages import NOTHING, Parameters, Reply

_START_OF_NULL = ord("n")


def encode_reply(
    model: str, version: str, request_id: str, reply: Reply, binary_outputs: frozenset[str]
) -> tuple[bytes, int | None]:
    """Returns the body, and the length of its JSON if binary tensors follow that."""
    opening = _opening(model, version, reply.device)
    if reply.parameters:
        opening = _opening.__wrapped__(model, version, reply.device, reply.parameters)
    closing = b'],"id":%b}' % orjson.dumps(request_id) if request_id else b"]}"
    if len(reply.outputs) == 1 and not binary_outputs:
        ((name, tensor),) = reply.outputs.items()
        return opening + _json_tensor(name, tensor) + closing, None
    tensors, buffers = [], []
    for name, tensor in reply.outputs.items():
        if name in binary_outputs:
            buffers.append(encode_raw(tensor))
            description = _description(name, tensor.dtype, tensor.shape)
            tensors.append(b'%b,"parameters":{"binary_data_size":%d}}' % (description, len(buffers[-1])))
        else:
            tensors.append(_json_tensor(name, tensor))
    text = b"".join((opening, b",".join(tensors), closing))
    return (b"".join([text, *buffers]), len(text)) if buffers else (text, None)


def encode_request(inputs: Tensors) -> bytes:
    return b'{"inputs":[%b]}' % b",".join(_json_tensor(name, tensor) for name, tensor in inputs.items())


def name_non_finite(data: bytes, tensor: Array) -> bytes:
    """orjson writes NaN and both infinities as null. Strings keep them apart, and the JSON valid."""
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


def _json_tensor(name: str, tensor: Array) -> bytes:
    flat, dtype = tensor.ravel(), tensor.dtype
    if dtype.hasobject:
        try:
            data = orjson.dumps([item.decode() for item in flat.tolist()])
        except UnicodeDecodeError:
            raise about(
                "output", name, "it holds bytes that are not UTF-8; ask for it as binary data"
            ) from None
    else:
        data = orjson.dumps(flat, None, orjson.OPT_SERIALIZE_NUMPY)
        if _START_OF_NULL in data:
            data = name_non_finite(data, flat)
    return b"".join((_description(name, dtype, tensor.shape), b',"data":', data, b"}"))


# Most of a small reply is the same each time. These give such parts, as JSON objects that are left open.


@lru_cache(maxsize=1024)
def _opening(model: str, version: str, device: str, parameters: Parameters = NOTHING) -> bytes:
    fields = {"model_name": model, "model_version": version, "parameters": {**parameters, "device": device}}
    return orjson.dumps(fields)[:-1] + b',"outputs":['


@lru_cache(maxsize=4096)
def _description(name: str, dtype: DType, shape: Shape) -> bytes:
    return orjson.dumps({"name": name, "datatype": DATATYPES[dtype], "shape": shape})[:-1]
