"""Measurements beyond throughput against peers. Each module's `run` yields its reports."""
