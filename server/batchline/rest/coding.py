"""Content codings around a dialect's parser or writer. These run on the loop or in a child process."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from batchline.rest.framing import JSON_LENGTH, Body
from batchline_protos.codecs import compression

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]
Response: TypeAlias = tuple[int, Headers, bytes | list[Body]]
"""The status, every header but Content-Length, and the body or its pieces."""
Writer: TypeAlias = Callable[[], bytes | tuple[bytes, Sequence[Body]]]
"""Gives JSON, and possibly the binary tensors that follow it."""
Parsed = TypeVar("Parsed")

# With a charset added, kserve's client drops an error's message.
JSON: Headers = ((b"content-type", b"application/json"),)


def read(parser: Callable[[bytes], Parsed], body: Body, coding: str, max_bytes: int) -> Parsed:
    return parser(compression.inflate(bytes(body), coding, max_bytes))


def write(writer: Writer, coding: str | None) -> Response:
    """The body may refer to the tensors' own memory."""
    written = writer()
    text, buffers = (written, ()) if isinstance(written, bytes) else written
    headers = JSON
    if buffers:
        headers = ((b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % len(text)))
    if coding:
        body = compression.deflate(b"".join([text, *buffers]), coding)
        return 200, (*headers, (b"content-encoding", coding.encode())), body
    return 200, headers, [text, *buffers] if buffers else text
