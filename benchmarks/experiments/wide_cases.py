"""The requests of the `wide` experiment. Each case writes its model, and knows the right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import orjson
from onnx import helper
from tritonclient import grpc as triton_grpc
from tritonclient import http as triton_http
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor, triton_to_np_dtype

from benchmarks.dialects import JSON_HEADERS, Message
from benchmarks.models import Tensors

_TYPED_FIELDS = {"INT64": "int64_contents", "BOOL": "bool_contents", "BYTES": "bytes_contents"}
_WORKER = """
from batchline import TensorSpec, Worker

class Echo(Worker):
    inputs = (TensorSpec("x", "{datatype}", [-1, -1]),)
    outputs = (TensorSpec("y", "{datatype}", [-1, -1]),)

    def infer(self, inputs):
        return {{"y": inputs["x"]}}
"""
_TRITON_MODEL = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", each.inputs()[0].as_numpy())]) for each in requests]
"""


@dataclass(frozen=True)
class Exchange:
    request: Message | list[bytes]
    """Over REST, or as gRPC messages. Several of those share a stream."""
    read: Callable[[bytes], Any]
    expected: Any
    """What `read` must make of each reply."""


Write = Callable[[Path, Tensors], None]
Ask = Callable[[str, Tensors], Exchange]
Prepare = Callable[[Path, int], Exchange]


@dataclass(frozen=True)
class Case:
    name: str
    usual: int
    unit: str
    prepare: Prepare
    """Writes a model into the folder that will name it, for a job of the given size."""


# Models. Each answers `x` with an equal `y`.


def write_echo(folder: Path, inputs: Tensors) -> None:
    def described(name: str, tensor: np.ndarray) -> onnx.ValueInfoProto:
        shape = ["rows", *tensor.shape[1:]]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)

    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [_echoed(name)]) for name in inputs],
        "echo",
        [described(name, tensor) for name, tensor in inputs.items()],
        [described(_echoed(name), tensor) for name, tensor in inputs.items()],
    )
    folder.mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")


def _write_worker(folder: Path, inputs: Tensors) -> None:
    folder.mkdir()
    (folder / "model.py").write_text(_WORKER.format(datatype=np_to_triton_dtype(inputs["x"].dtype)))


def _write_triton(folder: Path, inputs: Tensors, batching: str = "") -> None:
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.py").write_text(_TRITON_MODEL)
    (folder / "config.pbtxt").write_text(
        f'backend: "python" max_batch_size: 64 {batching} '
        'input { name: "x" data_type: TYPE_FP32 dims: [-1] } '
        'output { name: "y" data_type: TYPE_FP32 dims: [-1] }'
    )


def _write_pipeline(folder: Path, inputs: Tensors, steps: int = 2) -> None:
    write_echo(folder.with_name(f"{folder.name}-step"), inputs)
    names = ["x", *(f"after{step}" for step in range(1, steps)), "y"]
    folder.mkdir()
    (folder / "model.toml").write_text(
        "".join(
            f'[[steps]]\nmodel = "{folder.name}-step"\n'
            f'inputs = {{ x = "{names[step]}" }}\noutputs = {{ y = "{names[step + 1]}" }}\n'
            for step in range(steps)
        )
    )


def _echoed(name: str) -> str:
    return name.replace("x", "y")


# Requests


def sample(datatype: str, *shape: int) -> np.ndarray:
    values = np.random.default_rng(0).uniform(0, 30_000, shape)
    if datatype == "BYTES":
        return np.array([b"word %d" % value for value in values.flat], object).reshape(shape)
    tensor: np.ndarray = (
        values > 15_000 if datatype == "BOOL" else values.astype(triton_to_np_dtype(datatype))
    )
    return tensor


def _listed(tensor: np.ndarray) -> Any:
    return (tensor.astype(str) if tensor.dtype.hasobject else tensor).tolist()


def _raw(tensor: np.ndarray) -> bytes:
    contents: bytes = serialize_byte_tensor(tensor).item() if tensor.dtype.hasobject else tensor.tobytes()
    return contents


def _described(name: str, tensor: np.ndarray) -> dict[str, Any]:
    return {"name": name, "shape": tensor.shape, "datatype": np_to_triton_dtype(tensor.dtype)}


def _exchange(request: Message | list[bytes], inputs: Tensors, parse: Callable[[bytes], Any]) -> Exchange:
    """`parse` gives one of tritonclient's results."""

    def read(reply: bytes) -> Any:
        result = parse(reply)
        return [_listed(result.as_numpy(_echoed(name))) for name in inputs]

    return Exchange(request, read, list(map(_listed, inputs.values())))


def _json(model: str, inputs: Tensors, *, nested: bool = False) -> Exchange:
    tensors = [
        _described(name, tensor) | {"data": _listed(tensor if nested else tensor.ravel())}
        for name, tensor in inputs.items()
    ]
    message = Message(f"/v2/models/{model}/infer", JSON_HEADERS, orjson.dumps({"inputs": tensors}))
    return _exchange(message, inputs, triton_http.InferResult.from_response_body)


def _binary_message(model: str, inputs: Tensors, **fields: object) -> Message:
    contents = {name: _raw(tensor) for name, tensor in inputs.items()}
    tensors = [
        _described(name, tensor) | {"parameters": {"binary_data_size": len(contents[name])}}
        for name, tensor in inputs.items()
    ]
    head = orjson.dumps({"inputs": tensors, **fields})
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return Message(f"/v2/models/{model}/infer", headers, b"".join([head, *contents.values()]))


def _binary(model: str, inputs: Tensors) -> Exchange:
    def parse(reply: bytes) -> Any:
        length = len(reply) - sum(len(_raw(tensor)) for tensor in inputs.values())
        return triton_http.InferResult.from_response_body(reply, header_length=length)

    return _exchange(_binary_message(model, inputs, parameters={"binary_data_output": True}), inputs, parse)


def _json_reply(model: str, inputs: Tensors) -> Exchange:
    return _exchange(_binary_message(model, inputs), inputs, triton_http.InferResult.from_response_body)


def _top_five(model: str, inputs: Tensors) -> Exchange:
    def read(reply: bytes) -> Any:
        return [int(each.split(":")[1]) for each in orjson.loads(reply)["outputs"][0]["data"]]

    message = _binary_message(model, inputs, outputs=[{"name": "y", "parameters": {"classification": 5}}])
    return Exchange(message, read, np.argsort(-inputs["x"], kind="stable")[:, :5].ravel().tolist())


def _v1(model: str, inputs: Tensors) -> Exchange:
    """Several inputs make each instance an object."""
    columns = {name: _listed(tensor) for name, tensor in inputs.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def read(reply: bytes) -> Any:
        predictions = orjson.loads(reply)["predictions"]
        return [
            _listed(
                np.array([row[_echoed(name)] if len(inputs) > 1 else row for row in predictions], x.dtype)
            )
            for name, x in inputs.items()
        ]

    body = orjson.dumps({"instances": columns.get("x", rows)})
    return Exchange(Message(f"/v1/models/{model}:predict", JSON_HEADERS, body), read, list(columns.values()))


def _grpc(model: str, inputs: Tensors, count: int = 1) -> Exchange:
    def parse(reply: bytes) -> Any:
        if count > 1:
            return triton_grpc.InferResult(
                service_pb2.ModelStreamInferResponse.FromString(reply).infer_response
            )
        return triton_grpc.InferResult(service_pb2.ModelInferResponse.FromString(reply))

    call = service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[_described(name, tensor) for name, tensor in inputs.items()],
        raw_input_contents=map(_raw, inputs.values()),
    )
    return _exchange([call.SerializeToString()] * count, inputs, parse)


def _typed(model: str, inputs: Tensors) -> Exchange:
    described, values = _described("x", inputs["x"]), inputs["x"].ravel().tolist()
    field = _TYPED_FIELDS.get(described["datatype"], "fp32_contents")

    def read(reply: bytes) -> Any:
        return list(getattr(service_pb2.ModelInferResponse.FromString(reply).outputs[0].contents, field))

    call = service_pb2.ModelInferRequest(model_name=model, inputs=[described | {"contents": {field: values}}])
    return Exchange([call.SerializeToString()], read, values)


# Cases


def _sized(inputs_of: Callable[[int], Tensors], ask: Ask, write: Write = write_echo) -> Prepare:
    def prepare(folder: Path, size: int) -> Exchange:
        write(folder, inputs := inputs_of(size))
        return ask(folder.name, inputs)

    return prepare


def _row(datatype: str) -> Callable[[int], Tensors]:
    return lambda size: {"x": sample(datatype, 1, size)}


def _rows(*shape: int) -> Callable[[int], Tensors]:
    return lambda size: {"x": sample("FP32", size, *shape)}


def _many_inputs(size: int) -> Tensors:
    return {f"x{index}": sample("FP32", 1, 4) + index for index in range(size)}


def _four_columns(size: int) -> Tensors:
    return {f"x{index}": sample("FP32", size) + index for index in range(4)}


def _streamed(write: Write) -> Prepare:
    return lambda folder, size: _sized(_row("FP32"), partial(_grpc, count=size), write)(folder, 16)


def _steps(folder: Path, size: int) -> Exchange:
    return _sized(_row("FP32"), _json, partial(_write_pipeline, steps=size))(folder, 16)


_ENCODINGS: dict[str, Ask] = {"JSON": _json, "binary": _binary, "gRPC raw": _grpc, "gRPC typed": _typed}
_BATCHED = partial(_write_triton, batching="dynamic_batching {}")

CASES = [
    *(
        Case(f"{datatype}, {encoding}", 10_000, "elements", _sized(_row(datatype), ask))
        for datatype in ("INT64", "FP16", "BOOL", "BYTES")
        for encoding, ask in _ENCODINGS.items()
    ),
    Case("nested JSON", 100, "rows of 32x3", _sized(_rows(32, 3), partial(_json, nested=True))),
    Case("many inputs, JSON", 20, "inputs", _sized(_many_inputs, _json)),
    Case("many inputs, gRPC", 20, "inputs", _sized(_many_inputs, _grpc)),
    Case("large reply, JSON", 100_000, "elements", _sized(_row("FP32"), _json_reply)),
    Case("large reply, binary", 250_000, "elements", _sized(_row("FP32"), _binary)),
    Case("large reply, gRPC", 250_000, "elements", _sized(_row("FP32"), _grpc)),
    Case("V1, lists", 100, "rows of 100", _sized(_rows(100), _v1)),
    Case("V1, objects", 100, "rows of 4 inputs", _sized(_four_columns, _v1)),
    Case("classification", 8, "rows of 1,000", _sized(_rows(1000), _top_five)),
    Case("gRPC stream", 100, "requests", _streamed(write_echo)),
    Case("pipeline", 4, "steps", _steps),
    Case("pipeline of two, streamed", 100, "requests", _streamed(_write_pipeline)),
    Case("Triton Python, streamed", 100, "requests", _streamed(_write_triton)),
    Case("Triton Python, batched", 100, "requests", _streamed(_BATCHED)),
    Case("isolated worker, FP32", 250_000, "elements", _sized(_row("FP32"), _binary, _write_worker)),
    Case("isolated worker, BYTES", 10_000, "elements", _sized(_row("BYTES"), _binary, _write_worker)),
]
