"""Batchline measured against its peers: `python -m benchmarks --help`."""

import os
from pathlib import Path

WORKSPACE = Path(__file__).resolve().parents[1] / "build" / "benchmarks"
"""Holds everything fetched or generated. Deleting it is always safe."""

HOST = "127.0.0.1"

# Set before any of these libraries loads, and inherited by every server.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


class BenchmarkError(Exception):
    """The benchmark cannot go on, for the reason given."""
