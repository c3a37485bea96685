"""The model that Triton's Python backend loads."""

import triton_python_backend_utils as backend
from engine import Engine


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._engine = Engine()

    def execute(self, requests: list["backend.InferenceRequest"]) -> list["backend.InferenceResponse"]:
        batch = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        return [
            backend.InferenceResponse([backend.Tensor("y", answer)]) for answer in self._engine.run(batch)
        ]
