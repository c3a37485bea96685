"""What the peers have in common: their settings, and an environment each."""

import json
import sys
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from uv import find_uv_bin

from benchmarks import WORKSPACE
from benchmarks.dialects import Transport
from benchmarks.machine import interpreter_key
from benchmarks.models import Model
from benchmarks.processes import Command
from benchmarks.report import announce
from benchmarks.servers import Deployment, Server

HANDLERS = Path(__file__).with_name("handlers")
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Peer(Server):
    requirements: ClassVar[tuple[str, ...]]

    batch: int = 1
    wait_ms: float = 0
    workers: int = 1
    threads: int = 1
    """ONNX Runtime's, in each worker."""
    spin: bool = False
    """Whether those threads spin while idle."""
    pad: bool = False
    """Whether texts of different lengths are padded into one batch, or only equal ones are joined."""

    def environment(self) -> Path:
        """The peer's virtual environment, with our interpreter and ONNX Runtime; made on first use."""
        folder = WORKSPACE / "environments" / f"{self.name.lower()}-{interpreter_key()}"
        packages = [*self.requirements, f"onnxruntime=={version('onnxruntime')}"]
        receipt = folder / "installed.txt"
        if not receipt.exists() or receipt.read_text().split() != packages:
            announce(f"installing {' '.join(packages)}")
            uv = [find_uv_bin(), "--no-config"]
            Command([*uv, "venv", "--clear", "--python", sys.executable, folder]).output()
            Command([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *packages]).output()
            receipt.write_text("\n".join(packages))
        return folder

    def handler_variables(self, deployment: Deployment) -> dict[str, str]:
        """Passes the settings to the handler, which reads them in `engine.py`."""
        settings = asdict(self) | {
            "model_path": str(deployment.model.engine_path),
            "binary": deployment.transport is Transport.BINARY,
            "inputs": [
                {"name": name, "dtype": dtype, "shape": [1, *row_shape]}
                for name, dtype, row_shape in describe_inputs(deployment.model)
            ],
        }
        # Idle BLAS threads would otherwise compete with the workers.
        return {"BENCHMARK_SETTINGS": json.dumps(settings), "OPENBLAS_NUM_THREADS": "1"}


def describe_inputs(model: Model) -> list[tuple[str, str, tuple[int, ...]]]:
    """Each input's name, NumPy type and shape without the batch axis; -1 is a length that varies."""
    return [
        (name, array.dtype.name, (-1,) if model.lengths_vary else array.shape[1:])
        for name, array in model.load_requests[0].items()
    ]
