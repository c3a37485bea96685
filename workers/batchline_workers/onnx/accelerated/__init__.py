"""An ONNX model on an execution provider. Each session has a process of its own."""
