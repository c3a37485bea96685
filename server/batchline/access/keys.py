"""The API keys. No message here ever holds one."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from hmac import compare_digest
from pathlib import Path

from batchline_protos.errors import SetupError

log = logging.getLogger("batchline")

_KEY = re.compile(r"[!-~]+")
_SCHEME = b"Bearer "
_REREAD_SECONDS = 1


class Keys:
    def __init__(self, given: Sequence[str], file: str | None) -> None:
        """Raises SetupError, so that a key which was meant and is missing never leaves the server open."""
        self._given = _checked(given, "--api-key")
        self._file = file
        self._headers = self._given + self._read()
        self.required = bool(self._headers)

    def accept(self, authorization: bytes) -> bool:
        """Takes a time that doesn't depend on how much of a key matches."""
        for header in self._headers:
            if compare_digest(header, authorization):
                return True
        usual = _SCHEME + authorization[len(_SCHEME) :].lstrip()
        return usual != authorization and authorization[:7].capitalize() == _SCHEME and self.accept(usual)

    async def follow_file(self, until: asyncio.Event) -> None:
        """Lets keys be rotated with no restart."""
        complaint = ""
        while self._file and not until.is_set():
            try:
                keys, complaint = self._given + await asyncio.to_thread(self._read), ""
            except SetupError as error:
                if complaint != str(error):
                    log.error("%s; the keys stay as they were", complaint := str(error))
            else:
                if keys != self._headers:
                    self._headers = keys
                    log.info("the keys have changed, and there are now %d", len(keys))
            with suppress(TimeoutError):
                await asyncio.wait_for(until.wait(), _REREAD_SECONDS)

    def _read(self) -> list[bytes]:
        if self._file is None:
            return []
        source = f"--api-key-file {self._file}"
        try:
            lines = [line.strip() for line in Path(self._file).read_text(encoding="utf-8-sig").splitlines()]
        except OSError as error:
            raise SetupError(f"{source} can't be read: {error.strerror}") from None
        except UnicodeError:
            raise SetupError(f"{source} is not UTF-8") from None
        if not (keys := [line for line in lines if line and not line.startswith("#")]):
            raise SetupError(f"{source} holds no key")
        return _checked(keys, source)


def _checked(keys: Sequence[str], source: str) -> list[bytes]:
    """Each key as its header's usual spelling."""
    if not all(_KEY.fullmatch(key.strip()) for key in keys):
        raise SetupError(f"{source}: a key must be printable ASCII with no spaces, and can't be empty")
    return [_SCHEME + key.strip().encode() for key in keys]
