"""A `TritonPythonModel` as a worker."""

import asyncio
import json
from collections.abc import Sequence
from inspect import iscoroutine
from pathlib import Path
from typing import Any

from batchline_protos.datatypes import DATATYPES, Array, Tensors
from batchline_protos.declaration import declared_signature
from batchline_protos.errors import BatchlineError, ModelError, SetupError
from batchline_protos.facts import ModelFacts, Verdict, WholeRequests
from batchline_protos.messages import Batch, Request, Result
from batchline_workers.python.importing import model_folder
from batchline_workers.python.triton.config import (
    Config,
    ModelConfig,
    refuse_unsupported,
    reshapes,
    with_defaults,
)
from batchline_workers.python.triton.errors import TritonModelException, for_caller
from batchline_workers.python.triton.messages import InferenceRequest, InferenceResponse
from batchline_workers.python.triton.reporting import log, warn_once
from batchline_workers.python.triton.tensors import Tensor, for_reply
from batchline_workers.worker import Worker, WorkerOptions


class TritonWorker(Worker):
    def __init__(self, path: Path, options: WorkerOptions, model_class: Any, instance: int) -> None:
        super().__init__(path, options)
        self._model_class = model_class
        self._instance = instance
        self._name = options.name or model_folder(path).name
        self._model: Any = None
        """Set once it is initialized."""
        self._coroutines = asyncio.Runner()

    def load(self) -> ModelFacts:
        if not hasattr(self._model_class, "execute"):
            raise SetupError("its TritonPythonModel has no `execute` method")
        given = with_defaults(self.options.config, self._name, self.path.name)
        config = self._completed(given)
        refuse_unsupported(config)
        if not config["output"]:
            raise SetupError(
                "it declares no outputs; add a config.pbtxt, or an `auto_complete_config` method"
            )
        self._signature = declared_signature(config)
        self._all_outputs = tuple(self._signature.outputs_by_name)
        self._input_reshapes, self._output_reshapes = reshapes(config, "input"), reshapes(config, "output")
        # This also makes it the thread's loop, for a model that asks for that while it initializes.
        self._coroutines.get_loop()
        model = self._model_class()
        if hasattr(model, "initialize"):
            model.initialize(self._arguments(config))
        self._model = model
        ragged = frozenset(tensor["name"] for tensor in config["input"] if tensor["allow_ragged_batch"])
        return ModelFacts(
            self._signature,
            _verdict(config),
            whole_requests=WholeRequests(config["max_batch_size"], ragged),
            config=None if config == given else config,
        )

    def run(self, batch: Batch) -> Result:
        try:
            responses = self._execute([self._presented(request) for request in batch.requests])
        except TritonModelException as error:
            # One of several will fail again alone, and is logged then.
            if len(batch.requests) == 1:
                log.exception("`execute` failed")
            raise for_caller(error) from None
        replies, errors, parameters = {}, {}, {}
        for index, (request, response) in enumerate(zip(batch.requests, responses, strict=True)):
            try:
                replies[index] = self._outputs(response, request.outputs or self._all_outputs)
            except BatchlineError as error:
                errors[index] = error
            else:
                if own := response.parameters():
                    parameters[index] = own
        return Result({}, errors=errors, parameters=parameters, replies=replies)

    def close(self) -> None:
        with self._coroutines:
            if hasattr(self._model, "finalize"):
                self._model.finalize()

    def _completed(self, config: Config) -> Config:
        if not hasattr(self._model_class, "auto_complete_config"):
            return config
        completed = self._model_class.auto_complete_config(ModelConfig(json.dumps(config)))
        if not isinstance(completed, ModelConfig):
            raise SetupError("`auto_complete_config` must return the ModelConfig that it was given")
        return with_defaults(completed.as_dict(), self._name, self.path.name)

    def _arguments(self, config: Config) -> dict[str, str]:
        folder, group = model_folder(self.path), config["instance_group"][0]
        return {
            "model_config": json.dumps(config, separators=(",", ":")),
            "model_instance_kind": "MODEL" if group["kind"] == "KIND_MODEL" else "CPU",
            "model_instance_name": f"{group['name']}_{self._instance}",
            "model_instance_device_id": "0",
            "model_repository": str(folder),
            "model_version": self.options.version if folder == self.path.parent else self.path.parent.name,
            "model_name": self._name,
        }

    def _presented(self, request: Request) -> InferenceRequest:
        reshaped = self._input_reshapes
        inputs = [
            Tensor(name, reshaped[name](array) if name in reshaped else array)
            for name, array in request.inputs.items()
        ]
        outputs = request.outputs or self._all_outputs
        return InferenceRequest(request.id, 0, inputs, outputs, parameters=request.parameters)

    def _execute(self, requests: list[InferenceRequest]) -> list[Any]:
        """What stands for each request's response, unchecked."""
        responses = self._model.execute(requests.copy())
        if iscoroutine(responses):
            responses = self._coroutines.run(responses)
        if responses is None and all(request.sender for request in requests):
            responses = [None] * len(requests)
        if not isinstance(responses, list):
            raise ModelError(f"`execute` must return a list of responses, got {type(responses).__name__}")
        if len(responses) != len(requests):
            raise ModelError(f"`execute` returned {len(responses)} responses for {len(requests)} requests")
        return [
            request.sender.response.result() if response is None and request.sender else response
            for request, response in zip(requests, responses, strict=True)
        ]

    def _outputs(self, response: object, wanted: Sequence[str]) -> Tensors:
        if not isinstance(response, InferenceResponse):
            raise ModelError(f"`execute` must give an InferenceResponse, got {type(response).__name__}")
        if error := response.error():
            raise for_caller(error)
        return {
            tensor.name(): self._output(tensor.name(), tensor.as_numpy())
            for tensor in response.output_tensors()
            if tensor.name() in wanted
        }

    def _output(self, name: str, array: Array) -> Array:
        """Triton holds an output to neither its declared datatype nor its shape, and models rely on that."""
        array, spec = for_reply(array), self._signature.outputs_by_name[name]
        if array.dtype != spec.dtype:
            warn_once(
                f"output {name!r} is declared as {spec.datatype}, but is sent as {DATATYPES[array.dtype]}"
            )
        reshape = self._output_reshapes.get(name)
        # A model may have given it the caller's shape itself.
        if reshape is None or len(reshape.before) != array.ndim == len(reshape.after):
            return array
        try:
            return reshape(array)
        except ValueError:
            raise ModelError(
                f"output {name!r} has shape {list(array.shape)}, which can't be reshaped to {spec.shape_text}"
            ) from None


def _verdict(config: Config) -> Verdict:
    if "dynamic_batching" not in config:
        return Verdict(False, "its config has no dynamic_batching")
    if not config["max_batch_size"]:
        return Verdict(False, "its config has no max_batch_size")
    return Verdict(True, "its config has dynamic_batching, so `execute` is given several whole requests")
