"""Has ONNX Runtime copy a model's external weights.

Left to itself it maps their file for good. Exporting again over that file would then change the served
model's answers, and end the process with SIGBUS while the file is short.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


@contextmanager
def copying_weights(settings: Any, path: Path, names: Sequence[str]) -> Iterator[None]:
    """For a session that is opened in the block. The runtime copies only the main graph's weights."""
    files = [(path.parent / name).resolve() for name in names]
    folders = (path.parent.resolve(), path.resolve().parent)
    buffers = []
    # Any other file is left for the runtime to refuse.
    if files and all(
        any(map(file.is_relative_to, folders)) and file.is_file() and file.stat().st_size for file in files
    ):
        buffers = [np.memmap(file, mode="r") for file in files]
        settings.add_external_initializers_from_files_in_memory(names, buffers, list(map(len, buffers)))
    yield
