"""What a call's headers say, and the headers and trailers that answer it."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import quote

from batchline.access.limits import MAX_HEAD_BYTES
from batchline.grpc.table import STATUS_CODES, Metadata
from batchline_protos.errors import shown

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]

_CONTENT_TYPE = (b"content-type", b"application/grpc")
RESPONSE: Headers = ((b":status", b"200"), _CONTENT_TYPE)
OK: Headers = ((b"grpc-status", b"0"),)

_CODINGS = ("identity", "deflate", "gzip")
_GRPC_TYPE = re.compile(rb"application/grpc(\+proto)?\s*(;.*)?", re.IGNORECASE)
_TIMEOUT = re.compile(rb"(\d{1,12})([HMSmun])")
_UNIT_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


@dataclass(slots=True)
class Head:
    """Shared by all calls with the same headers, and never changed."""

    path: str
    fields: dict[bytes, bytes]
    """As the gate reads them."""
    is_from_browser: bool
    metadata: Metadata
    coding: str
    timeout_seconds: float | None
    rejection: Headers | None
    """The whole answer, if this is not a call that can be read."""


@lru_cache(256)
def read_head(headers: Headers) -> Head:
    fields = dict(headers)
    if b":authority" in fields:
        fields[b"host"] = fields[b":authority"]
    metadata = {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in headers
        if not (name.startswith((b":", b"grpc-timeout")) or name.endswith(b"-bin"))
    }
    coding = metadata.get("grpc-encoding", "identity")
    timeout = _TIMEOUT.fullmatch(fields.get(b"grpc-timeout", b""))
    return Head(
        fields.get(b":path", b"").decode("latin-1"),
        fields,
        b"origin" in fields or b"sec-fetch-site" in fields,
        metadata,
        coding,
        int(timeout[1]) * _UNIT_SECONDS[timeout[2]] if timeout else None,
        _oversize(headers) or _rejection(fields, coding, has_timeout=timeout is not None),
    )


def _oversize(headers: Headers) -> Headers | None:
    if sum([len(name) + len(value) for name, value in headers]) > MAX_HEAD_BYTES:
        return RESPONSE + status("RESOURCE_EXHAUSTED", f"the call's metadata is over {MAX_HEAD_BYTES} bytes")
    return None


def _rejection(fields: dict[bytes, bytes], coding: str, *, has_timeout: bool) -> Headers | None:
    # What is not gRPC gets an HTTP error, since its sender would take 200 for success.
    if not _GRPC_TYPE.fullmatch(fields.get(b"content-type", b"")):
        return ((b":status", b"415"), *status("INVALID_ARGUMENT", "expected content-type application/grpc"))
    if fields.get(b":method") != b"POST":
        return ((b":status", b"405"), (b"allow", b"POST"), *status("INVALID_ARGUMENT", "expected POST"))
    if coding not in _CODINGS:
        problem = status("UNIMPLEMENTED", f"expected grpc-encoding gzip or deflate, got {shown(coding)}")
        return (*RESPONSE, (b"grpc-accept-encoding", ",".join(_CODINGS).encode()), *problem)
    if b"grpc-timeout" in fields and not has_timeout:
        return RESPONSE + status("INVALID_ARGUMENT", "expected a grpc-timeout such as 250m")
    return None


def status(name: str, message: str) -> Headers:
    # HTTP/2 forbids a value that starts or ends with a space.
    escaped = quote(message.strip(" "), _UNESCAPED).encode()
    return (b"grpc-status", b"%d" % STATUS_CODES[name]), (b"grpc-message", escaped)


def encoded(metadata: Metadata) -> Headers:
    return tuple([(name.encode(), value.encode()) for name, value in metadata.items()])
