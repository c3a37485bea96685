"""Has ONNX Runtime copy a model's external weights.

Left to itself it maps their file for good. Exporting again over that file would then change the served
model's answers, and end the process with SIGBUS while the file is short.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from batchline_workers.onnx.graph import external_tensors, subgraphs, tensor_bytes


@contextmanager
def copying_weights(settings: Any, path: Path, names: Sequence[str]) -> Iterator[None]:
    """For a session that is opened in the block. The runtime copies only the main graph's weights."""
    buffers = [_mapped(path, name) for name in names]
    if buffers and all(buffer is not None for buffer in buffers):
        settings.add_external_initializers_from_files_in_memory(names, buffers, list(map(np.size, buffers)))
    yield


def embed_inner_weights(model: onnx.ModelProto, path: Path) -> bool:
    """Reads those of subgraphs into the model, and says whether there were any."""
    inner = [
        tensor for node in model.graph.node for each in subgraphs(node) for tensor in external_tensors(each)
    ]
    for tensor in inner:
        where = ExternalDataInfo(tensor)
        if (buffer := _mapped(path, where.location)) is not None:
            tensor.raw_data = buffer[where.offset or 0 :][: where.length or tensor_bytes(tensor)].tobytes()
            tensor.data_location = onnx.TensorProto.DEFAULT
            tensor.ClearField("external_data")
    return bool(inner)


def _mapped(model_path: Path, name: str) -> Any:
    """None for a file that is missing, empty or out of bounds, which is left for the runtime to refuse."""
    file = (model_path.parent / name).resolve()
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if any(map(file.is_relative_to, folders)) and file.is_file() and file.stat().st_size:
        return np.memmap(file, mode="r")
    return None
