"""A model as it is handed to a provider: read once, so that every later process runs the same one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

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


def adapt(model: onnx.ModelProto) -> dict[str, str]:
    """Gives the model the outputs that it is served with, and names its nodes. Returns the BF16 twins."""
    graph.unzip_maps(model)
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
    for weights in weight_files:
        with weights.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    real_path = graph.follow_links(model, path.absolute())
    return Program(model.SerializeToString(), real_path, digest.hexdigest(), twins, stamps)
