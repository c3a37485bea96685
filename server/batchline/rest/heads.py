"""Recognises the HTTP head of an ordinary inference request. Callers repeat theirs, so each is read once."""

import re
from urllib.parse import unquote

import httptools
from msgspec import Struct

from batchline.dialects import openai
from batchline.rest.framing import Framing, framing_of
from batchline.rest.handler import RestInference
from batchline.rest.tensors import TensorInference

END_OF_HEAD = b"\r\n\r\n"

_MAX_HEAD_BYTES = 8192
_MAX_HEADS = 1024
_INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer|" + openai.PATH)
_REQUEST_LINE = re.compile(rb"POST ([^ ?#]+) HTTP/1\.1\r\n")
_UNUSUAL_HEADERS = frozenset({b"expect", b"transfer-encoding", b"upgrade", b"origin", b"sec-fetch-site"})


class InferHead(Struct, frozen=True, gc=False):
    kind: type[RestInference]
    model: str
    version: str
    framing: Framing
    content_length: int
    keep_alive: bool


class _HeadReader:
    """httptools, which uvicorn also uses, decides what is well formed, so both agree on where a body ends."""

    def __init__(self, head: bytes) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.keep_alive = False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(head + END_OF_HEAD)
        finally:
            del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self.keep_alive = self._parser.should_keep_alive()


class InferHeads(dict[bytes, InferHead | None]):
    """By the bytes up to the first blank line. None for anything unusual."""

    def __init__(self, max_body_bytes: int) -> None:
        self._max_body_bytes = max_body_bytes

    def __missing__(self, head: bytes) -> InferHead | None:
        if len(head) > _MAX_HEAD_BYTES:
            return None
        if len(self) >= _MAX_HEADS:
            self.clear()
        read = self[head] = _read(head, self._max_body_bytes)
        return read


def _read(head: bytes, max_bytes: int) -> InferHead | None:
    line = _REQUEST_LINE.match(head)
    path = line and line[1].isascii() and _INFER_PATH.fullmatch(unquote(line[1]))
    if not path:
        return None
    try:
        reader = _HeadReader(head)
        content_length = int(reader.headers.get(b"content-length", 0))
    except (httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError):
        return None
    if not _UNUSUAL_HEADERS.isdisjoint(reader.headers) or content_length > max_bytes:
        return None
    kind = TensorInference if path[1] else openai.Embeddings
    framing = framing_of(
        reader.headers, b"", content_length, max_bytes, takes_binary_tensors=kind.takes_binary_tensors
    )
    return InferHead(kind, path[1] or "", path[2] or "", framing, content_length, reader.keep_alive)
