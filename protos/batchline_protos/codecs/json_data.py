"""The `data` of a tensor in JSON. Not thread-safe: the parser is shared."""

import msgspec
import numpy as np
import orjson
import simdjson

from batchline_protos.codecs.elements import element_count, narrowed
from batchline_protos.codecs.values import tensor_from_values
from batchline_protos.datatypes import DTYPES, Array, DType, Shape
from batchline_protos.errors import InvalidInputError

BF16 = DTYPES["BF16"]

_WIDE_TYPES = {"f": ("d", DTYPES["FP64"]), "i": ("i", DTYPES["INT64"]), "u": ("u", DTYPES["UINT64"])}
_NOT_STRUCTURE = b"0123456789+-.eE \t\r\n"
# A parser keeps the memory of its largest document, so only modest ones go to the shared parser.
_SHARED_PARSER_BYTES = 4 << 20
_parser = simdjson.Parser()


def decode_data(text: bytes, dtype: DType, shape: Shape) -> Array:
    """`text` is well-formed JSON. Plain numbers skip Python objects; anything else takes the long way."""
    count = element_count(shape)
    if dtype is BF16:
        raise InvalidInputError("expected BF16 as binary data, got JSON")
    wide = _WIDE_TYPES.get(dtype.kind)
    if wide and (text.rfind(b"[") == 0 or _is_nested_as(text, shape, count)):
        parser = _parser if len(text) <= _SHARED_PARSER_BYTES else simdjson.Parser()
        try:
            numbers = parser.parse(text).as_buffer(of_type=wide[0])  # type: ignore[union-attr, arg-type]
        except (TypeError, ValueError, RuntimeError):
            pass
        else:
            flat = np.frombuffer(numbers, wide[1])
            if len(flat) == count:
                return narrowed(flat, dtype).reshape(shape)
    try:
        values = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"expected values that its datatype can hold, got: {error}") from None
    return tensor_from_values(values, dtype, shape)


def encode_data(tensor: Array) -> bytes:
    """Flat, strict JSON. NaN and the infinities are the strings that name them."""
    flat = tensor.ravel()
    if flat.dtype.hasobject:
        try:
            return orjson.dumps([item.decode() for item in flat.tolist()])
        except UnicodeDecodeError:
            raise InvalidInputError("it holds bytes that are not UTF-8; ask for it as binary data") from None
    text = orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:
        return text
    # orjson writes each of them as null.
    odd = flat[~np.isfinite(flat)]
    names = np.where(np.isnan(odd), b'"NaN"', np.where(odd > 0, b'"Infinity"', b'"-Infinity"'))
    return text.replace(b"null", b"%s") % tuple(names.tolist())


def _is_nested_as(text: bytes, shape: Shape, count: int) -> bool:
    """simdjson flattens ragged lists without a word, so brackets and commas are compared first."""
    if not shape or not 0 < count < len(text):
        return False
    structure = b""
    for size in reversed(shape):
        if (len(structure) + 1) * size > len(text):
            return False
        structure = b"[" + (structure + b",") * (size - 1) + structure + b"]"
    return text.translate(None, _NOT_STRUCTURE) == structure
