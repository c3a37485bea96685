"""A model as it is handed to a provider: read once, so that every later process runs the same one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from batchline_protos.errors import SetupError
from batchline_workers.onnx import graph
from batchline_workers.onnx.accounting import name_nodes
from batchline_workers.profiling import FileStamps


@dataclass(frozen=True)
class Program:
    model: bytes
    path: Path
    """Only the external weights are read from beside it."""
    digest: str
    """Covers those too."""
    bf16_twins: Mapping[str, str]
    weight_files: FileStamps
    weight_digests: Mapping[Path, str]

    def require_same_weights(self) -> None:
        """Call this after reading them. Otherwise other weights could be served, and cached, as these."""
        for path in self.weight_files.changed():
            if not path.is_file() or _digest(path) != self.weight_digests[path]:
                raise SetupError(f"{path.name} has changed since it was loaded; load the model again")


def adapt(model: onnx.ModelProto) -> dict[str, str]:
    """Gives the model the outputs that it is served with, and names its nodes. Returns the BF16 twins."""
    graph.unzip_maps(model)
    graph.name_locales(model)
    addition, twins = graph.fp32_twins(model)
    model.MergeFrom(addition)
    name_nodes(model)
    return twins


def program_of(model: onnx.ModelProto, path: Path) -> Program:
    """Changes the model."""
    twins = adapt(model)
    digest = hashlib.sha256(model.SerializeToString(deterministic=True))
    weight_files = [path.absolute().parent / name for name in graph.external_files(model)]
    stamps = FileStamps(weight_files)
    weight_digests = {file: _digest(file) for file in weight_files}
    digest.update(bytes.fromhex("".join(weight_digests.values())))
    real_path = graph.follow_links(model, path.absolute())
    return Program(model.SerializeToString(), real_path, digest.hexdigest(), twins, stamps, weight_digests)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
