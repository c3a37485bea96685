"""Triton Inference Server with its Python backend. Its native ONNX backend is in no package."""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tritonclient.utils import np_to_triton_dtype

from benchmarks import HOST
from benchmarks.models import Model
from benchmarks.peers.peer import HANDLERS, PYTHON_VERSION, Peer, describe_inputs
from benchmarks.processes import Command
from benchmarks.servers import Deployment


@dataclass(frozen=True)
class Triton(Peer):
    requirements = ("nvidia-pytriton==0.7.0",)

    http_threads: int = 1

    def prepare(self, deployment: Deployment) -> Command:
        environment = self.environment()
        home = environment / f"lib/python{PYTHON_VERSION}/site-packages/pytriton/tritonserver"
        _install_stub(home)
        repository = deployment.folder / "repository"
        self._write_model(repository / deployment.model.name, deployment.model)
        words = [
            home / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={home / 'backends'}",
            "--disable-auto-complete-config",
            f"--http-address={HOST}",
            f"--http-port={deployment.http_port}",
            f"--http-thread-count={self.http_threads}",
            f"--grpc-address={HOST}",
            f"--grpc-port={deployment.grpc_port}",
            "--allow-metrics=false",
            "--log-info=false",
        ]
        # The stub embeds Python: it links to libpython, and finds its packages through PATH.
        paths = {
            "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        }
        return Command(words, self.handler_variables(deployment) | paths)

    def _write_model(self, folder: Path, model: Model) -> None:
        version = folder / "1"
        version.mkdir(parents=True)
        shutil.copy(HANDLERS / "triton_model.py", version / "model.py")
        shutil.copy(HANDLERS / "engine.py", version)
        (folder / "config.pbtxt").write_text(self._configuration(model))

    def _configuration(self, model: Model) -> str:
        _, answer = model.examples[0]
        lines = [
            'backend: "python"',
            f"max_batch_size: {self.batch}",
            f"instance_group {{ kind: KIND_CPU count: {self.workers} }}",
            f'output {{ name: "y" data_type: TYPE_FP32 dims: {list(answer.shape[1:])} }}',
        ]
        lines += [
            f'input {{ name: "{name}" data_type: TYPE_{np_to_triton_dtype(np.dtype(dtype))} '
            f"dims: {list(row_shape)} allow_ragged_batch: {self.pad} }}"
            for name, dtype, row_shape in describe_inputs(model)
        ]
        if self.batch > 1:
            lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {round(self.wait_ms * 1000)} }}")
        return "\n".join(lines)


def _install_stub(home: Path) -> None:
    """The wheel has a stub for each Python version; the backend looks for one beside itself."""
    stub = home / "backends" / "python" / "triton_python_backend_stub"
    if not stub.exists():
        shutil.copy(home / "python_backend_stubs" / PYTHON_VERSION / stub.name, stub)
