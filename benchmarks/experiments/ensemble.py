"""One Triton repository on both servers: a Python tokenizer, an ONNX model, and an ensemble of the two.

Triton's ONNX backend is in no package, so there a Python model runs the same file on the same runtime.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from benchmarks.client import Client
from benchmarks.comparison import Effort, Workload, compare
from benchmarks.dialects import JSON_HEADERS, Message, OpenInferenceRest, Transport
from benchmarks.models import BAG_OF_WORDS, MINILM_SHORT, Model, Tensors
from benchmarks.peers.peer import HANDLERS, describe_inputs
from benchmarks.peers.triton import Triton
from benchmarks.processes import CORES, Command
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment

_TEXT = 'input { name: "text" data_type: TYPE_STRING dims: [1] }'


class _AsText(OpenInferenceRest):
    def encode(self, request: Tensors) -> Message:
        text = " ".join(f"w{token}" for token in request["input_ids"].ravel())
        body = orjson.dumps(
            {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]}
        )
        return Message(f"/v2/models/{self.model_name}/infer", JSON_HEADERS, body)


class _TakesText:
    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _AsText("embed"))


@dataclass(frozen=True)
class _Triton(_TakesText, Triton):
    name = "Triton"

    def prepare(self, deployment: Deployment) -> Command:
        _write_ensemble(deployment.folder / "repository", deployment.model)
        return super().prepare(deployment)


@dataclass(frozen=True)
class _Batchline(_TakesText, Batchline):
    name = "Batchline"

    def prepare(self, deployment: Deployment) -> Command:
        repository, model = deployment.folder / "repository", deployment.model
        _write_ensemble(repository, model)
        _write(repository / model.name, 'backend: "onnxruntime" max_batch_size: 64').joinpath(
            "model.onnx"
        ).symlink_to(model.path)
        command = super().prepare(deployment)
        return replace(command, words=[repository if word == model.path else word for word in command.words])


def run(effort: Effort) -> Iterator[Report]:
    everywhere = len(CORES)
    candidates = [
        _Triton(workers=workers, batch=64, wait_ms=wait_ms, pad=pad)
        for workers, wait_ms, pad in [(everywhere, 0, False), (everywhere, 1, True), (1, 0, True)]
    ]
    for summary, model in {"a bag of words": BAG_OF_WORDS, "MiniLM with 4-24 tokens": MINILM_SHORT}.items():
        for connections in (64, 1):
            rivals = {
                "Triton": candidates
                if connections > 1
                else [_Triton(batch=64, threads=everywhere), _Triton(batch=64)]
            }
            workload = Workload(f"A tokenizer and {summary}", model, Transport.JSON, connections, rivals)
            yield compare(workload, effort, _Batchline())


def _write_ensemble(repository: Path, model: Model) -> None:
    names = [name for name, _, _ in describe_inputs(model)]
    outputs = " ".join(f'output {{ name: "{name}" data_type: TYPE_INT64 dims: [-1] }}' for name in names)
    config = f'backend: "python" max_batch_size: 64 dynamic_batching {{}} {_TEXT} {outputs}'
    shutil.copy(HANDLERS / "tokenizer_model.py", _write(repository / "tokenize", config) / "model.py")

    def step(name: str, inputs: list[str], outputs: list[str]) -> str:
        pairs = [("input_map", each) for each in inputs] + [("output_map", each) for each in outputs]
        maps = " ".join(f'{table} {{ key: "{each}" value: "{each}" }}' for table, each in pairs)
        return f'step {{ model_name: "{name}" model_version: -1 {maps} }}'

    _write(
        repository / "embed",
        f'platform: "ensemble" max_batch_size: 64 {_TEXT} '
        'output { name: "y" data_type: TYPE_FP32 dims: [-1] } '
        f"ensemble_scheduling {{ {step('tokenize', ['text'], names)} {step(model.name, names, ['y'])} }}",
    )


def _write(folder: Path, config: str) -> Path:
    """Returns the folder of its first version."""
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(config)
    return folder / "1"
