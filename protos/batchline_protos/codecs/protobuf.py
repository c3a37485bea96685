"""Just enough of protobuf's wire format to pass tensors around the library, which would copy each twice.

Every field here is a one-byte tag, a length and that many bytes. Fields may come in any order, and joining
two messages merges them.
"""

from collections.abc import Mapping
from typing import TypeAlias

Fields: TypeAlias = Mapping[int, "Fields"]
"""Some fields of a message, by tag, each with any of its own that are meant in its place."""

_LENGTH_DELIMITED = 2
_MAX_FIELDS = 256
_MAX_FIELDS_AT_EACH_LEVEL = 32


def tag(field_number: int) -> int:
    return field_number << 3 | _LENGTH_DELIMITED


def field_prefix(field_tag: int, length: int) -> bytes:
    prefix = [field_tag]
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def field_spans(
    message: bytes | memoryview, max_fields: int = _MAX_FIELDS
) -> list[tuple[int, int, int, int]] | None:
    """Each field's tag, its start, its value's start and its end. None for a message that is broken, has a
    field of another kind or has very many: that is for the library to judge."""
    spans = []
    start, size = 0, len(message)
    try:
        while start < size:
            field_tag, length, value = message[start], message[start + 1], start + 2
            if field_tag & 0x87 != _LENGTH_DELIMITED:
                return None
            if length > 0x7F:
                length &= 0x7F
                for shift in (7, 14, 21, 28):
                    byte = message[value]
                    length |= (byte & 0x7F) << shift
                    value += 1
                    if byte < 0x80:
                        break
                else:
                    return None
            spans.append((field_tag, start, value, value + length))
            if len(spans) > max_fields:
                return None
            start = value + length
    except IndexError:
        return None
    return spans if start == size else None


def bytes_in(message: memoryview, fields: Fields) -> int:
    """How much of the message is those fields' values, as far as `field_spans` can tell."""
    return sum(
        bytes_in(message[value:end], fields[field_tag]) if fields[field_tag] else end - value
        for field_tag, _, value, end in field_spans(message, _MAX_FIELDS_AT_EACH_LEVEL) or ()
        if field_tag in fields
    )
