"""Reads the `data` of a tensor in JSON. Not thread-safe: the parser is shared."""

import struct
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import simdjson

from batchline_protos.codecs.elements import check_count, element_count, narrowed, shaped
from batchline_protos.codecs.values import tensor_from_values
from batchline_protos.datatypes import DTYPES, Array, Shape, dtype_of
from batchline_protos.errors import InvalidInputError

_WIDE_TYPES = {"f": ("d", DTYPES["FP64"]), "i": ("i", DTYPES["INT64"]), "u": ("u", DTYPES["UINT64"])}
_STRUCT_CODES = {
    "FP16": "e",
    "FP32": "f",
    "FP64": "d",
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
}
_ROOMY_BYTES_PER_NUMBER = 64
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
        # `struct` checks the count and each number's range as it packs them.
        code = _STRUCT_CODES.get(datatype)
        self._pack = struct.Struct(f"<{self._count}{code}").pack if code and self._count < 1 << 20 else None
        if datatype == "BF16":
            raise InvalidInputError("expected BF16 as binary data, got JSON")

    def read(self, data: list[int | float] | msgspec.Raw | bytes) -> Array:
        """Plain numbers have quick ways in. Whatever those refuse takes the long way, which says why."""
        values: object = data
        if isinstance(data, list):
            if self._pack:
                try:
                    return np.ndarray(self._shape, self._dtype, self._pack(*data))
                except (struct.error, OverflowError):
                    pass
        elif (wide := self._parse_numbers(bytes(data))) is not None:
            return narrowed(wide, self._dtype)
        else:
            try:
                values = msgspec.json.decode(data)
            except RecursionError:
                raise InvalidInputError("expected data of ordinary depth, got it nested too deeply") from None
            except ValueError as error:
                raise InvalidInputError(f"expected values that its datatype can hold, got: {error}") from None
        return tensor_from_values(values, self._dtype, self._shape)

    def _parse_numbers(self, text: bytes) -> Array | None:
        """Makes no Python object for each number."""
        if self._wide_code and self._count and len(text) > _ROOMY_BYTES_PER_NUMBER * (self._count + 100):
            # Far more text than the shape needs is refused before anything is built from it.
            check_count(text.count(b",") + 1, self._shape)
        if not (self._wide_code and (text.rfind(b"[") == 0 or self._is_nested_as_shaped(text))):
            return None
        parser: Any = _parser if len(text) <= _SHARED_PARSER_BYTES else simdjson.Parser()
        try:
            numbers = np.frombuffer(parser.parse(text).as_buffer(of_type=self._wide_code), self._wide)
        except (TypeError, ValueError, RuntimeError):
            return None
        return shaped(numbers, self._shape)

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
