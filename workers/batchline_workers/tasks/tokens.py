"""Tokenized texts of any lengths in one tensor: each is a BYTES element of its ids and then their types."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from batchline_protos.datatypes import Array
from batchline_protos.signature import TensorSpec

if TYPE_CHECKING:
    from tokenizers import Encoding

TOKENS = TensorSpec("tokens", "BYTES", [-1])
IDS, TYPES, MASK = "input_ids", "token_type_ids", "attention_mask"

_ELEMENT = np.dtype(np.int32)


def pack(encoding: "Encoding") -> bytes:
    return np.array(encoding.ids + encoding.type_ids, _ELEMENT).tobytes()


def token_count(row: bytes) -> int:
    return len(row) // (2 * _ELEMENT.itemsize)


def unpack(rows: Sequence[bytes], specs: Sequence[TensorSpec], fixed_length: int | None) -> dict[str, Array]:
    """The model's inputs for rows of one length. Masked copies of the last token fill a fixed length."""
    both = np.frombuffer(b"".join(rows), _ELEMENT).reshape(len(rows), 2, -1)
    length = both.shape[2]
    if fixed_length:
        both = both.take(range(fixed_length), axis=2, mode="clip")
    mask = np.zeros_like(both[:, 0])
    mask[:, :length] = 1
    fields = {IDS: both[:, 0], TYPES: both[:, 1], MASK: mask}
    return {spec.name: fields[spec.name].astype(spec.dtype) for spec in specs}
