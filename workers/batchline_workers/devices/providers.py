"""What is particular to each execution provider. Nothing here loads a driver."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec

import onnxruntime

from batchline_protos.errors import SetupError


@dataclass(frozen=True)
class Provider:
    name: str
    """As `--device` and replies have it."""
    runtime_name: str
    kinds: tuple[str, ...] = ()
    """What it drives: "npu", "gpu" or both."""
    plugin: str = ""
    """The module that ships it, where it is not built into ONNX Runtime."""
    static_shapes: bool = False
    saves_compiled: bool = False
    """It can write what it compiled as a model of EPContext nodes."""
    concurrency: int = 1
    options: Mapping[str, str] = field(default_factory=dict)
    emulator_options: Mapping[str, str] = field(default_factory=dict)


PROVIDERS = (
    Provider("cuda", "CUDAExecutionProvider", ("gpu",), concurrency=2, options={"use_tf32": "0"}),
    Provider(
        "qnn",
        "QNNExecutionProvider",
        ("npu",),
        plugin="onnxruntime_qnn",
        static_shapes=True,
        saves_compiled=True,
        options={"backend_type": "htp", "offload_graph_io_quantization": "0"},
        emulator_options={"soc_model": "60", "htp_arch": "73"},
    ),
    Provider("webgpu", "WebGpuExecutionProvider", ("gpu",), plugin="onnxruntime_ep_webgpu"),
)


def find_provider(name: str) -> Provider:
    """Raises SetupError for a name that no provider has."""
    known = {provider.name: provider for provider in PROVIDERS}
    if name in known:
        return known[name]
    nearest = difflib.get_close_matches(name, known, n=1)
    raise SetupError(f"there is no device {name!r}; did you mean {nearest}?")


def candidates(requested: str) -> tuple[list[str], dict[str, str]]:
    """The providers worth trying, best first, and the reasons against those that are installed but aren't."""
    if requested not in ("auto", "npu", "gpu"):
        return [find_provider(requested).name], {}
    built_in = onnxruntime.get_available_providers()
    installed = [p for p in PROVIDERS if p.runtime_name in built_in or (p.plugin and find_spec(p.plugin))]
    return [p.name for p in installed if p.name == "cuda"], {}
