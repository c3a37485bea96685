"""Keeps web pages elsewhere from using the server through a visitor's browser."""

import ipaddress
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import urlsplit

from batchline_protos.errors import ForbiddenError, SetupError, shown

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Origins:
    def __init__(self, listening_on: str, origins: Sequence[str], hosts: Sequence[str]) -> None:
        self.allowed = list(map(_origin, origins))
        self._is_local = is_loopback(listening_on)
        self._hosts = {_host_name(host) for host in hosts}
        if "" in self._hosts:
            raise SetupError("--allow-host takes a name, such as models.example.com")
        self.allows_host = lru_cache(256)(self._allows_host)

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        """Raises ForbiddenError."""
        host = headers.get(b"host", b"")
        if not self.allows_host(host):
            raise ForbiddenError(f"the host {shown(host.decode('latin-1'))} is not served; see --allow-host")
        origin, site = headers.get(b"origin", b"").decode("latin-1").lower(), headers.get(b"sec-fetch-site")
        if "*" in self.allowed or origin in self.allowed:
            return
        if site:
            # A page can't set this, and it holds behind a proxy that changes the host. Links work.
            is_foreign = site not in (b"same-origin", b"none") and bool(
                origin or headers.get(b"sec-fetch-dest") != b"document"
            )
        else:
            is_foreign = bool(origin) and origin.partition("://")[2].encode("latin-1") != host.lower()
        if is_foreign:
            page = f"a page from {shown(origin)}" if origin else "a page from elsewhere"
            raise ForbiddenError(f"{page} may not use this server; see --allow-origin")

    def _allows_host(self, header: bytes) -> bool:
        """A page can point its own name at this machine, and is then no other origin. It can't do that with
        an address, and a browser always sends the header."""
        name = _host_name(header.decode("latin-1"))
        if not header or is_loopback(name) or not self._hosts.isdisjoint({name, "*"}):
            return True
        if self._is_local:
            return name in ("0.0.0.0", "::")
        return not self._hosts or _address(name) is not None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return (
        address.is_loopback if address else host.lower().removesuffix(".").rpartition(".")[2] == "localhost"
    )


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host_name(text: str) -> str:
    """Without any scheme or port."""
    try:
        return (urlsplit(text if "//" in text else f"//{text}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _origin(text: str) -> str:
    """As a browser writes it."""
    scheme, _, rest = (origin := text.strip().lower().removesuffix("/")).partition("://")
    if origin != "*" and not (scheme and rest and "/" not in rest and "*" not in rest):
        raise SetupError(
            f"--allow-origin takes an origin such as https://app.example.com, or *; not {text!r}"
        )
    return origin.removesuffix(_DEFAULT_PORTS.get(scheme, ""))
