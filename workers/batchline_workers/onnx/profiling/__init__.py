"""ONNX Runtime profiles only a session that was opened for it, so each profile opens a temporary twin."""
