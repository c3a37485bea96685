"""Where a server is, from its URL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from batchline_protos.errors import SetupError

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 8001, "grpcs": 443}
_PATH = re.compile(
    r"(?P<prefix>.*?)(/v2(/models(/(?P<model>[^/]+)(/versions/(?P<version>[^/]+))?(/infer)?)?)?)?/*"
)
_HEADER = re.compile(r"([A-Za-z0-9_.-]+): *([ -~]*)")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str = ""
    """What a proxy puts before /v2."""
    model: str = ""
    version: str = ""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Keyed in lower case."""

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.prefix}"


def is_url(target: str) -> bool:
    scheme, separator, _ = target.partition("://")
    return bool(separator) and scheme.lower() in _DEFAULT_PORTS


def parse_url(url: str, headers: dict[str, str]) -> Address:
    try:
        parts = urlsplit(url)
        port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError as error:
        raise SetupError(f"the URL can't be read ({error}); write it as http://HOST:PORT") from None
    if not host:
        raise SetupError("the URL has no host; write it as http://HOST:PORT")
    if parts.username is not None or parts.query:
        raise SetupError("the URL can't have a user or a query; send a key with --header 'NAME: VALUE'")
    path = _PATH.fullmatch(parts.path)
    assert path, "every part of the pattern is optional"
    model, version = unquote(path["model"] or ""), unquote(path["version"] or "")
    return Address(parts.scheme, host, port, quote(path["prefix"], safe="/%"), model, version, headers)


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        if not (header := _HEADER.fullmatch(line)):
            # The line is not shown, as it may hold a key.
            raise SetupError("--header takes 'NAME: VALUE' in printable ASCII")
        headers[header[1].lower()] = header[2]
    return headers
