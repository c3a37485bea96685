"""Copies of a model's source files, so that a restart runs the code that was loaded, whatever is edited."""

import hashlib
import logging
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

log = logging.getLogger("batchline.python")


@dataclass(frozen=True)
class KeptSources:
    """All of a model's children share one."""

    folder: Path
    loaded_at: float = field(default_factory=time.time)

    def read(self, file: Path) -> bytes:
        """The file as it was when any child first asked for it."""
        copy = self.folder / hashlib.sha256(os.fsencode(file)).hexdigest()
        if copy.exists():
            return copy.read_bytes()
        if file.stat().st_ctime > self.loaded_at:
            log.warning("%s has changed since the model was loaded, and is only now imported", file)
        source = file.read_bytes()
        # A cleaner of temporary files may have taken the folder.
        self.folder.mkdir(mode=0o700, exist_ok=True)
        # Another child must never read half a copy.
        partial = copy.with_suffix(f".{os.getpid()}")
        partial.write_bytes(source)
        partial.replace(copy)
        return source
