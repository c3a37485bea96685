"""The worker contract and the built-in workers."""

import os

# ONNX Runtime reads this once, as it is imported, and otherwise reports to its vendor.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
