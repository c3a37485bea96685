"""Reads configs that are protobuf messages, and gives them the form that Triton's JSON has."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf import json_format, text_format

from batchline_protos.errors import SetupError
from batchline_protos.schemas import message_class

# The parser starts its message with the position, and sometimes with the whole line.
_POSITION = re.compile(r"^\d+:\d+ : ('.*': )?", re.DOTALL)


def parse_text(kind: str, text: str, origin: str) -> Any:
    try:
        return text_format.Parse(text, message_class(kind)())
    except text_format.ParseError as error:
        problem = _POSITION.sub("", str(error))
        raise SetupError(f"{origin}, line {error.GetLine()}, column {error.GetColumn()}: {problem}") from None


def parse_json(kind: str, text: str, origin: str) -> Any:
    try:
        return json_format.Parse(text, message_class(kind)())
    except json_format.ParseError as error:
        raise SetupError(f"{origin}: {str(error).splitlines()[0]}") from None


def as_plain(message: Any) -> dict[str, Any]:
    """Unlike protobuf's own JSON, 64-bit integers stay numbers. Unset messages and choices are absent."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if _is_map(field):
            value_field = field.message_type.fields_by_name["value"]
            plain[field.name] = {key: _plain_value(value_field, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            plain[field.name] = [_plain_value(field, each) for each in value]
        elif not field.has_presence or message.HasField(field.name):
            plain[field.name] = _plain_value(field, value)
    return plain


def settings_beyond(message: Any, known: Collection[str], prefix: str = "") -> Iterator[str]:
    """The dotted name of each setting that differs from its default, and is not in or under `known`."""
    for field, value in message.ListFields():
        path = prefix + field.name
        if path in known:
            continue
        if not any(each.startswith(f"{path}.") for each in known):
            if field.is_repeated or not field.message_type or value.ListFields():
                yield path
        elif _is_map(field):
            yield from (f"{path}.{key}" for key in sorted(value) if f"{path}.{key}" not in known)
        else:
            for each in value if field.is_repeated else [value]:
                yield from settings_beyond(each, known, f"{path}.")


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _plain_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return as_plain(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value
