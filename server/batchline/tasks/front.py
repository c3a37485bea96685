"""The pipeline that stands in front of a model, for callers who send images or text."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import msgspec

from batchline.models.loading import LoadedModel
from batchline.models.model import Model
from batchline.options import ModelOptions, Step
from batchline.pipelines.pipeline import Pipeline
from batchline.tasks.finding import find_task
from batchline.tasks.pieces import InPieces
from batchline.tasks.task import Task
from batchline.telemetry.observer import ModelObserver
from batchline_protos.declaration import Declaration
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.messages import Request
from batchline_workers.worker import Worker, loaded

log = logging.getLogger("batchline")


@dataclass(frozen=True)
class LoadedTask:
    task: Task
    reader: LoadedModel
    writer: LoadedModel | None


def load_task(model: LoadedModel) -> LoadedTask | str | None:
    """Blocks. A text says what a model lacks that could otherwise have a task."""
    given = model.source.options
    options = ModelOptions(max_queue=given.max_queue, max_queue_bytes=given.max_queue_bytes)

    def part(worker: Worker) -> LoadedModel:
        return LoadedModel(replace(model.source, options=options, declared=Declaration()), *loaded(worker))

    try:
        task = find_task(model.source, model.facts)
        if task is None:
            return None
        if task.writer is None and task.takes in model.facts.signature.outputs_by_name:
            return f"its output {task.takes!r} has the name that callers' items go by; rename it"
        return LoadedTask(task, part(task.reader), part(task.writer) if task.writer else None)
    except SetupError as reason:
        return str(reason)
    except Exception as error:
        log.warning("model %r takes only tensors", model.source.name, exc_info=True)
        return f"the files beside it can't be used ({type(error).__name__}); see the server's log"


class Front:
    """Its parts are counted as models named NAME/predict, NAME/read and NAME/write."""

    def __init__(
        self,
        model: Model,
        found: LoadedTask | str,
        observer: Callable[[str], ModelObserver],
        start: Callable[[LoadedModel, ModelObserver], Model],
    ) -> None:
        self._model = model
        self.parts: list[Model] = []
        """Outermost first."""
        self.task = None if isinstance(found, str) else found.task
        self.lack = found if isinstance(found, str) else ""
        """Why it has no task."""
        if isinstance(found, str):
            return
        body = model
        if found.writer:
            writer = start(found.writer, observer(f"{model.name}/write"))
            body = self._pipeline(
                {"model": model, "write": writer}, _steps(model, writer), ModelObserver("", "")
            )
            self.parts = [body, writer]
        if found.task.cutting:
            body = InPieces(found.task.cutting, body)
            self.parts.insert(0, body)
        reader = start(found.reader, observer(f"{model.name}/read"))
        steps = [
            Step("read", outputs=_renaming(reader.facts.signature.outputs_by_name, "read")),
            _second(reader, body),
        ]
        self.parts[:0] = [
            self._pipeline({"read": reader, "model": body}, steps, observer(f"{model.name}/predict")),
            reader,
        ]

    def pipeline(self) -> Model:
        """Raises InvalidInputError, with what to set, if there is none."""
        if not self.parts:
            raise InvalidInputError(f"model {self._model.name!r} takes only tensors: {self.lack}")
        return self.parts[0]

    def route(self, request: Request) -> tuple[Model, Request]:
        """A request that is all BYTES is for the pipeline. A lone input may have any name and rank."""
        inputs = request.inputs
        if not (inputs and all(tensor.dtype.hasobject for tensor in inputs.values())):
            return self._model, request
        pipeline = self.pipeline()
        assert self.task is not None
        self.task.require_count(max(tensor.size for tensor in inputs.values()))
        own = pipeline.facts.signature.inputs_by_name
        items = {
            self.task.takes if len(inputs) == 1 and name not in own else name: tensor.reshape(-1)
            for name, tensor in inputs.items()
        }
        return pipeline, msgspec.structs.replace(request, inputs=items, shapes_key=None)

    def _pipeline(
        self, models: Mapping[str, Model], steps: Sequence[Step], observer: ModelObserver
    ) -> Pipeline:
        last = list(models[steps[-1].model].facts.signature.outputs_by_name)
        options = msgspec.structs.replace(self._model.options, steps=list(steps), outputs=last)
        source = replace(self._model.source, options=options, declared=Declaration())
        # A picture of a few bytes waits for the model as a whole tensor.
        read = models["read"].facts.signature.outputs if "read" in models else ()
        row_bytes = sum(abs(prod(spec.wire_shape)) * spec.dtype.itemsize for spec in read)
        return Pipeline(
            source, lambda name, _: models[name], observer, names_steps=False, row_bytes=row_bytes
        )


def task_of(model: Model) -> Task:
    """Raises InvalidInputError, with what to set, if it has none."""
    if model.front is None:
        raise InvalidInputError(f"model {model.name!r} does not take text or images, only tensors")
    model.front.pipeline()
    assert model.front.task is not None
    return model.front.task


def _steps(model: Model, writer: Model) -> list[Step]:
    """The model's outputs are renamed, as the writer's may have the same names."""
    outputs = _renaming(model.facts.signature.outputs_by_name, "model")
    taken = {name: outputs.get(name, name) for name in writer.facts.signature.inputs_by_name}
    return [Step("model", inputs={}, outputs=outputs), Step("write", inputs=taken)]


def _second(reader: Model, body: Model) -> Step:
    given = reader.facts.signature.outputs_by_name
    return Step(
        "model",
        inputs=_renaming([name for name in body.facts.signature.inputs_by_name if name in given], "read"),
    )


def _renaming(names: Sequence[str] | Mapping[str, object], step: str) -> dict[str, str]:
    return {name: f"{step}/{name}" for name in names}
