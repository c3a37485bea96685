"""Models that are Python files: a `Worker`, or one written for Triton's Python backend."""
