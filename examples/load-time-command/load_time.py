"""A command is a function that typer can read. Import heavy things inside it: `--help` imports this file."""

import time
from pathlib import Path

import batchline


def load_time(model: Path) -> None:
    """Say how long a model takes to load."""
    started = time.perf_counter()
    with batchline.load(model) as loaded:
        print(f"{loaded.name} loaded in {time.perf_counter() - started:.2f} s")
