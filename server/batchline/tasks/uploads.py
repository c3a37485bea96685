"""Reads the pictures or texts, and the options, out of a request to `/predictions`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import numpy as np
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from batchline.tasks.counts import require_few
from batchline_protos.errors import InvalidInputError, TooLargeError, parse_problem, shown
from batchline_protos.messages import Parameter, Request

_OPTIONS = ("top_k", "truncate", "prompt_name", "priority", "timeout")
_PAIR = "text_pair"
_ITEM_KEYS = ("image", "images", "text", "texts", "input", "inputs", "file", "data")
_KEYS = "|".join((*_ITEM_KEYS, _PAIR, *_OPTIONS)).encode()
_MEANT_AS_JSON = re.compile(rb"""\s*'?{\s*["']?(%b)["']?\s*:""" % _KEYS)
"""Also with the quotes that a shell has left or taken."""
_MEANT_AS_FIELDS = re.compile(rb"(%b)=" % _KEYS)
_MAX_PARTS = 4096
_BOM = b"\xef\xbb\xbf"
_BLANKS = b" \t\r\n" + _BOM


@dataclass
class Upload:
    items: list[bytes] = field(default_factory=list)
    pairs: list[bytes] = field(default_factory=list)
    options: dict[str, Parameter] = field(default_factory=dict)

    def request(self, takes: str) -> Request:
        items, pairs = self.items, self.pairs
        if not items:
            raise InvalidInputError(
                f"the request holds no {takes}: send one as the body, as a file, or under {takes!r} in JSON"
            )
        inputs = {name: np.array(each, object) for name, each in ((takes, items), (_PAIR, pairs)) if each}
        return Request(inputs, parameters=self.options)

    def add(self, key: str, values: list[bytes]) -> None:
        if key == _PAIR and not values:
            raise InvalidInputError(f"{key!r}: expected at least one text")
        (self.pairs if key == _PAIR else self.items).extend(values)

    def add_form_field(self, name: str, value: bytes) -> None:
        if name in (*_ITEM_KEYS, _PAIR):
            self.add(name, [value])
        else:
            self.set_option(name, _typed(value.decode(errors="replace")))

    def set_option(self, name: str, value: object) -> None:
        if name not in _OPTIONS:
            raise InvalidInputError(
                f"unknown option {shown(name)}: expected one of {', '.join(_OPTIONS)}. "
                "An item goes under 'image' or 'text', and URLs are never fetched"
            )
        if not isinstance(value, Parameter):
            raise InvalidInputError(f"option {name!r}: expected one plain value, got {shown(value)}")
        self.options[name] = value


def needs_decoding(body: bytes | memoryview) -> bool:
    """Whether it may be JSON or a URL-encoded form. Any other body is only searched and sliced."""
    start = bytes(body[:512])
    return start.lstrip(_BLANKS).startswith((b"{", b"[", b'"')) or bool(_MEANT_AS_FIELDS.match(start))


def read_upload(body: bytes, content_type: bytes, query: bytes) -> Upload:
    """The body is believed before its content type, which `curl --data-binary` gets wrong. Options in the
    body beat those in the query."""
    upload = Upload()
    for name, text in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        upload.set_option(name, _typed(text))
    kind, details = parse_options_header(content_type)
    boundary = details.get(b"boundary")
    if kind.lower() == b"multipart/form-data" and boundary and body[:256].lstrip().startswith(b"--"):
        _read_form(upload, body, boundary)
    elif kind.lower() == b"application/x-www-form-urlencoded" and _MEANT_AS_FIELDS.match(body):
        _read_encoded_form(upload, body)
    elif (fields := _json_fields(body, is_declared=kind.lower().endswith(b"json"))) is not None:
        _read_fields(upload, fields)
    elif body:
        upload.items.append(body.removeprefix(_BOM))
    require_few(max(len(upload.items), len(upload.pairs)), items="texts, and fewer pictures")
    return upload


def _typed(text: str) -> object:
    """A query and a form have only text. A bare `?truncate` is true."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text.lower() or "true")
    return text


def _json_fields(body: bytes, *, is_declared: bool) -> Mapping[str, object] | None:
    """None for a raw body. A whole JSON object or array is never one: with a misspelt key, it would be
    answered as if it were the text."""
    body = body.removeprefix(_BOM)
    is_meant = _MEANT_AS_JSON.match(body[:256])
    if not (is_meant or body[:256].lstrip().startswith((b"{", b"[", b'"') if is_declared else (b"{", b"["))):
        return None
    try:
        document = msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        if is_declared or is_meant:
            raise InvalidInputError(f"the body is not valid JSON: {parse_problem(error)}") from None
        return None
    return document if isinstance(document, dict) else {"data": document}


def _read_fields(upload: Upload, fields: Mapping[str, object]) -> None:
    for key, value in fields.items():
        if key in (*_ITEM_KEYS, _PAIR) and value is not None:
            texts: list[Any] = value if isinstance(value, list) else [value]
            if set(map(type, texts)) - {str}:
                raise InvalidInputError(f"{key!r}: expected a string or a list of them, got {shown(value)}")
            upload.add(key, list(map(str.encode, texts)))
        elif value is not None:
            upload.set_option(key, value)


def _read_encoded_form(upload: Upload, body: bytes) -> None:
    if body.count(b"&") >= _MAX_PARTS:
        raise TooLargeError(f"a form may have {_MAX_PARTS} parts")
    # Latin-1 keeps every byte as it is.
    for name, value in parse_qsl(body.decode("latin-1"), keep_blank_values=True, encoding="latin-1"):
        upload.add_form_field(name, value.encode("latin-1"))


def _read_form(upload: Upload, body: bytes, boundary: bytes) -> None:
    def on_field(part: Field) -> None:
        upload.add_form_field((part.field_name or b"").decode(errors="replace"), part.value or b"")

    def on_file(part: File) -> None:
        part.file_object.seek(0)
        upload.add((part.field_name or b"").decode(errors="replace"), [part.file_object.read()])

    if body.count(b"--" + boundary) > _MAX_PARTS:
        raise TooLargeError(f"a form may have {_MAX_PARTS} parts")
    if b"--%b--" % boundary not in body[-1024:]:
        raise InvalidInputError("the multipart body is cut short, or has another boundary than its header")
    try:
        parser = FormParser(
            "multipart/form-data",
            on_field,
            on_file,
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise InvalidInputError(f"the multipart body can't be read: {error}") from None
