"""Reads the `data` of a tensor in JSON. Not thread-safe: the parser is shared."""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import simdjson

from batchline_protos.codecs.elements import element_count, narrowed
from batchline_protos.codecs.values import tensor_from_values
from batchline_protos.datatypes import DTYPES, Array, Shape, dtype_of
from batchline_protos.errors import InvalidInputError

_WIDE_TYPES = {"f": ("d", DTYPES["FP64"]), "i": ("i", DTYPES["INT64"]), "u": ("u", DTYPES["UINT64"])}
_OPENING_BRACKET = ord("[")
_NOT_STRUCTURE = b"0123456789+-.eE \t\r\n"
# A parser keeps the memory of its largest document, so only modest ones go to the shared parser.
_SHARED_PARSER_BYTES = 4 << 20
_parser = simdjson.Parser()


class DataReader:
    """Reads tensors of one datatype and shape. What depends only on those is worked out once."""

    def __init__(self, datatype: str, shape: Shape) -> None:
        self._dtype = dtype_of(datatype)
        self._shape = shape
        self._count = element_count(shape)
        self._wide_code, self._wide = _WIDE_TYPES.get(self._dtype.kind, ("", self._dtype))
        if datatype == "BF16":
            raise InvalidInputError("expected BF16 as binary data, got JSON")

    def read(self, text: bytes) -> Array:
        """`text` is well-formed JSON. Plain numbers skip Python objects; anything else takes the long way."""
        if self._wide_code and (text.rfind(_OPENING_BRACKET) == 0 or self._is_nested_as_shaped(text)):
            parser: Any = _parser if len(text) <= _SHARED_PARSER_BYTES else simdjson.Parser()
            try:
                numbers = parser.parse(text).as_buffer(of_type=self._wide_code)
            except (TypeError, ValueError, RuntimeError):
                pass
            else:
                if numbers.size == self._count * 8:
                    return narrowed(np.ndarray(self._shape, self._wide, numbers), self._dtype)
        try:
            values = msgspec.json.decode(text)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"expected values that its datatype can hold, got: {error}") from None
        return tensor_from_values(values, self._dtype, self._shape)

    def _is_nested_as_shaped(self, text: bytes) -> bool:
        """simdjson flattens ragged lists without a word, so brackets and commas are compared first."""
        if not self._shape or not 0 < self._count < len(text):
            return False
        structure = b""
        for size in reversed(self._shape):
            if (len(structure) + 1) * size > len(text):
                return False
            structure = b"[" + (structure + b",") * (size - 1) + structure + b"]"
        return text.translate(None, _NOT_STRUCTURE) == structure


data_reader = lru_cache(maxsize=4096)(DataReader)
