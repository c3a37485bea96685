"""The accelerators that a machine may have, and how ONNX Runtime reaches each."""
