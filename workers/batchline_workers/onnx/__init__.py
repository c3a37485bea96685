"""Serving ONNX files on ONNX Runtime."""
