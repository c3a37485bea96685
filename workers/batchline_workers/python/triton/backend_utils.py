"""The module that a model imports as `triton_python_backend_utils`."""

import sys
from pathlib import Path

from batchline_workers.python.triton.config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from batchline_workers.python.triton.errors import TritonError, TritonModelException, refusal
from batchline_workers.python.triton.messages import (
    InferenceRequest,
    InferenceResponse,
    get_input_tensor_by_name,
    get_output_tensor_by_name,
)
from batchline_workers.python.triton.reporting import Logger, MetricFamily
from batchline_workers.python.triton.tensors import (
    TRITON_STRING_TO_NUMPY,
    Tensor,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
)

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
TRITONSERVER_MEMORY_GPU = 0
TRITONSERVER_MEMORY_CPU = 1

PreferredMemory = refusal("calls to other models (PreferredMemory)", "join the models in a pipeline")
load_model = unload_model = is_model_ready = refusal(
    "calls to other models (load_model, unload_model, is_model_ready)", "use the repository API"
)

_model_dir = Path()


def get_model_dir() -> str:
    return str(_model_dir)


def install(model_dir: Path) -> None:
    """The name exists only in this process, so it can't hide Triton's own from any other program."""
    global _model_dir
    _model_dir = model_dir
    sys.modules["triton_python_backend_utils"] = sys.modules[__name__]
