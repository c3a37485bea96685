"""How a request is written and its answer read, for each server and transport."""

from base64 import b64decode
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import numpy as np
import orjson
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from benchmarks.models import Tensors

JSON_HEADERS = {"Content-Type": "application/json"}
BINARY_HEADERS = {"Content-Type": "application/octet-stream"}


class Transport(Enum):
    JSON = "REST with JSON"
    BINARY = "REST with binary tensors"
    GRPC = "gRPC"
    OPENAI = "OpenAI's embeddings route"


@dataclass(frozen=True)
class Message:
    path: str
    headers: dict[str, str]
    body: bytes


class Dialect(Protocol):
    def encode(self, request: Tensors) -> Message: ...

    def decode(self, reply: bytes) -> np.ndarray:
        """The model's only output."""


@dataclass(frozen=True)
class OpenInferenceRest:
    model_name: str
    binary: bool = False
    priority: int | None = None

    def encode(self, request: Tensors) -> Message:
        path = f"/v2/models/{self.model_name}/infer"
        document: dict[str, Any] = {
            "inputs": [_describe(name, array) | self._contents(array) for name, array in request.items()]
        }
        if parameters := self.parameters():
            document["parameters"] = parameters
        head = _to_json(document)
        if not self.binary:
            return Message(path, JSON_HEADERS, head)
        headers = BINARY_HEADERS | {"Inference-Header-Content-Length": str(len(head))}
        return Message(path, headers, b"".join([head, *_raw(request)]))

    def decode(self, reply: bytes) -> np.ndarray:
        (output,) = orjson.loads(reply)["outputs"]
        return np.array(output["data"], np.float32).reshape(output["shape"])

    def parameters(self) -> dict[str, object]:
        return {} if self.priority is None else {"priority": self.priority}

    def _contents(self, array: np.ndarray) -> dict[str, Any]:
        return {"parameters": {"binary_data_size": array.nbytes}} if self.binary else {"data": array.ravel()}


@dataclass(frozen=True)
class OpenInferenceGrpc:
    model_name: str

    def encode(self, request: Tensors) -> Message:
        call = service_pb2.ModelInferRequest(
            model_name=self.model_name,
            inputs=[_describe(name, array) for name, array in request.items()],
            raw_input_contents=_raw(request),
        )
        headers = {"content-type": "application/grpc", "te": "trailers"}
        return Message("/inference.GRPCInferenceService/ModelInfer", headers, call.SerializeToString())

    def decode(self, reply: bytes) -> np.ndarray:
        response = service_pb2.ModelInferResponse.FromString(reply)
        return np.frombuffer(response.raw_output_contents[0], np.float32).reshape(response.outputs[0].shape)


@dataclass(frozen=True)
class MosecRest:
    """mosec leaves the format to the handler, so it gets the cheapest: bare values, with nothing to check."""

    binary: bool

    def encode(self, request: Tensors) -> Message:
        if self.binary:
            return Message("/inference", BINARY_HEADERS, b"".join(_raw(request)))
        return Message("/inference", JSON_HEADERS, _to_json([array.ravel() for array in request.values()]))

    def decode(self, reply: bytes) -> np.ndarray:
        return np.array(orjson.loads(reply), np.float32)


@dataclass(frozen=True)
class OpenAiEmbeddings:
    """In base64, as the `openai` client asks for them."""

    path: str = "/v1/embeddings"

    def encode(self, request: Tensors) -> Message:
        document = {"input": request["text"].tolist(), "encoding_format": "base64"}
        return Message(self.path, JSON_HEADERS, _to_json(document))

    def decode(self, reply: bytes) -> np.ndarray:
        data = orjson.loads(reply)["data"]
        return np.stack([np.frombuffer(b64decode(each["embedding"]), np.float32) for each in data])


def _describe(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"name": name, "shape": array.shape, "datatype": np_to_triton_dtype(array.dtype)}


def _raw(request: Tensors) -> list[bytes]:
    return [array.tobytes() for array in request.values()]


def _to_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
