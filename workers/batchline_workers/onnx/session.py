"""ONNX Runtime's session, taking and returning tensors in the server's own forms."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from batchline_protos.datatypes import DTYPES, Array, Tensors, as_tensor
from batchline_protos.errors import InvalidInputError, SetupError

CPU_PROVIDER = "CPUExecutionProvider"

_BF16 = DTYPES["BF16"]
_FATAL_ONLY = 4
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^\n(]*::[^\n(]*\([^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? |\w+(?:\(\))? )?"
)


def session_settings(path: Path | None, threads: int) -> Any:
    """ONNX Runtime's SessionOptions. Only a model given as bytes needs `path`, to find its weights."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Every error is also raised, and a caller's mistake is not the operator's to read.
    settings.log_severity_level = _FATAL_ONLY
    # Patterns are kept for every shape ever seen, without bound.
    settings.enable_mem_pattern = False
    # Threads that spin between runs starve the event loop.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    if path:
        folder = str(path.absolute().parent)
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return settings


def open_on_cpu(model: bytes | Path, settings: Any) -> Any:
    try:
        return onnxruntime.InferenceSession(model, settings, providers=[CPU_PROVIDER], enable_fallback=0)
    except Exception as error:  # Its errors share no narrower base class.
        raise SetupError(f"ONNX Runtime refused it: {plain_message(error)}") from None


class Session:
    """Thread-safe."""

    def __init__(self, native: Any, bf16_twins: Mapping[str, str]) -> None:
        self.native = native
        self._bf16_twins = bf16_twins

    def run(self, inputs: Tensors, outputs: Sequence[str], run_options: Any = None) -> Tensors:
        feed = {name: _to_runtime(name, tensor) for name, tensor in inputs.items()}
        fetches = [self._bf16_twins.get(name, name) for name in outputs]
        tensors = {}
        for name, tensor in zip(outputs, self.native.run(fetches, feed, run_options), strict=True):
            if name in self._bf16_twins:
                tensors[name] = np.asarray(tensor.view(np.uint32) >> 16).astype(np.uint16).view(_BF16)
            elif tensor is not None:  # An optional output may be absent.
                tensors[name] = as_tensor(tensor) if tensor.dtype.hasobject else tensor
        return tensors


def plain_message(error: Exception) -> str:
    """ONNX Runtime's message on one line, less its own source locations."""
    return " ".join(_NOISE.sub("", str(error)).split())


def _to_runtime(name: str, tensor: Array) -> object:
    if tensor.dtype.hasobject:
        # Given bytes, the runtime would take their repr.
        try:
            return np.fromiter(map(bytes.decode, tensor.flat), object, tensor.size).reshape(tensor.shape)
        except UnicodeDecodeError:
            raise InvalidInputError(
                f"input {name!r}: expected UTF-8, as ONNX strings are, got other bytes"
            ) from None
    if tensor.dtype == _BF16:
        # The runtime reads this array's memory as if it were contiguous.
        contiguous = np.require(tensor, requirements="C")
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(contiguous, onnx.TensorProto.BFLOAT16)
    return tensor
