"""What workers share in making a profile, once the batch itself has been answered."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from batchline_protos.errors import BatchlineError, ModelError, SetupError
from batchline_protos.messages import Result
from batchline_protos.profile import Profile

log = logging.getLogger("batchline")


def with_profile(result: Result, measure: Callable[[], Profile]) -> Result:
    """A failure is put in the profile's place, where no wrapper takes it for the device's."""
    try:
        return replace(result, profile=measure())
    except SetupError as error:
        log.error("a copy of the model could not be opened for a profile: %s", error)
        reason = "a second copy of the model could not be opened; see the log"
    except BatchlineError as error:
        reason = str(error)
    except Exception as error:
        log.exception("a profile failed")
        reason = f"{type(error).__name__}; see the log"
    return replace(result, profile=ModelError(f"the request can't be profiled: {reason}"))


class FileStamps:
    """Tells whether files are still the ones that were loaded, without reading them."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}
        self.add(paths)

    def add(self, paths: Iterable[Path]) -> None:
        self._stamps |= {path.absolute(): _stamp(path) for path in paths}

    def changed(self) -> list[Path]:
        return [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]

    def require_unchanged(self) -> None:
        if changed := self.changed():
            raise ModelError(f"{changed[0].name} has changed since it was loaded; load the model again")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
