"""An xmodel served on the CPU, against its lowered graph in the bare engine. Both are given INT8."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from batchline_protos.datatypes import DTYPES
from batchline_workers.xmodel.lowering import repaired
from batchline_workers.xmodel.ports import Ports
from batchline_workers.xmodel.reader import read_xmodel
from benchmarks.client import Client, RequestError
from benchmarks.comparison import Effort, Workload, compare
from benchmarks.dialects import OpenInferenceRest, Transport
from benchmarks.models import Model
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment
from benchmarks.workloads import against_bare_engine
from benchmarks.xmodel import lowered, random_inputs


@dataclass(frozen=True, kw_only=True)
class _Xmodel(Model):
    file: Path
    scratch: Path
    """For the lowered graph, which suits only this CPU and this version of the lowering."""
    fix_points: dict[str, int | None]

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def path(self) -> Path:
        return self.file

    @cached_property
    def graph(self) -> onnx.ModelProto:
        return self.build()

    @cached_property
    def engine_path(self) -> Path:
        path = self.scratch / "lowered.onnx"
        path.write_bytes(self.graph.SerializeToString())
        return path


@dataclass(frozen=True, kw_only=True)
class _BinaryBothWays(OpenInferenceRest):
    """Asks for every output, and reads one in the lowered graph's terms."""

    output: str
    scale: float

    def parameters(self) -> dict[str, object]:
        return {"binary_data_output": True}

    def decode(self, reply: bytes) -> np.ndarray:
        head, start = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        for output in head["outputs"]:
            end = start + output["parameters"]["binary_data_size"]
            if output["name"] == self.output:
                values = np.frombuffer(reply[start:end], DTYPES[output["datatype"]])
                return values.reshape(output["shape"]) * self.scale
            start = end
        raise RequestError(f"the reply has no output {self.output!r}")


class _Batchline(Batchline):
    name = "Batchline"

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        model = deployment.model
        first = model.graph.graph.output[0]
        is_scaled = first.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        scale = 2.0 ** -(model.fix_points[first.name] or 0) if is_scaled else 1
        return Client(
            deployment.http_port, _BinaryBothWays(model.name, binary=True, output=first.name, scale=scale)
        )


def run(effort: Effort, file: Path | None = None) -> Iterator[Report]:
    if file is None or not file.is_file():
        reason = f"there is no file {file}" if file else "give YOLOX-nano's file with --xmodel"
        yield Report(f"Skipped: {reason}", [])
        return
    graph = repaired(read_xmodel(file))
    fix_points = {spec.name: spec.fix_point for spec in Ports(graph, free_batch=False).signature.outputs}
    with TemporaryDirectory() as scratch:
        model = _Xmodel(
            partial(lowered, graph),
            partial(random_inputs, graph),
            file=file,
            scratch=Path(scratch),
            fix_points=fix_points,
        )
        workload = Workload(file.name, model, Transport.BINARY, 8, {})
        yield compare(against_bare_engine(workload), effort, _Batchline(device="cpu"))
