"""One request on its way through a pipeline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple, TypeAlias

from batchline.models.model import Model
from batchline.pipelines.wiring import Leg, Node
from batchline.telemetry.tracing import RequestTrace
from batchline_batching.job import Callback, Job
from batchline_protos.datatypes import Array
from batchline_protos.errors import REQUEST_ERRORS, AbandonedError, BatchlineError, ModelError
from batchline_protos.messages import Outcome, Parameter, Reply, Request
from batchline_protos.signature import TensorSpec

Submit: TypeAlias = Callable[[Request, Callback, float, RequestTrace | None, bool], Job]


class Cast(NamedTuple):
    """The models that one request will meet, settled when it is admitted."""

    models: Mapping[Node, Model]
    nested: Mapping[Node, Submit]
    """For each step that is a pipeline, what submits to it with a cast of its own."""
    everyone: Collection[Model]
    """Those of nested pipelines too."""


class Run:
    """Lives on the event loop. It holds its whole cast from the start, so an update can't change it."""

    def __init__(
        self,
        job: Job,
        cast: Cast,
        outputs: Sequence[TensorSpec],
        finish: Callable[[Job, Outcome], None],
        names_steps: bool,
    ) -> None:
        self._names_steps = names_steps
        self._job = job
        self._models, self._nested, self._held = cast
        self._outputs = outputs
        self._finish = finish
        self._running: dict[Node, Job] = {}
        self._done: set[Node] = set()
        self._values = dict(job.request.inputs)
        self._devices: dict[str, None] = {}
        self._reply_parameters: dict[str, Parameter] = {}
        # The pipeline keeps the time itself.
        self._parameters = dict(job.request.parameters) if job.request.parameters else {}
        self._parameters.pop("timeout", None)
        self._stopped = False
        for model in self._held:
            model.holds += 1

    def advance(self, legs: Sequence[Leg]) -> None:
        """Submits each of these whose inputs are there. Raises the refusal of one."""
        for leg in legs:
            if leg.after <= self._done:
                self._submit(leg)

    def stop(self) -> None:
        """Lets go of the models, and of any step that has not answered."""
        self._stopped = True
        for node, job in list(self._running.items()):
            self._models[node].scheduler.fail(job, AbandonedError("its pipeline's request has ended"))
        for model in self._held:
            model.holds -= 1

    def _submit(self, leg: Leg) -> None:
        node, whole, now = leg.node, self._job.request, perf_counter()
        model = self._models[node]
        specs = model.facts.signature.inputs_by_name
        inputs = {}
        for own, name in node.inputs.items():
            if (tensor := self._values.get(name)) is not None:
                inputs[own] = _fitted(tensor, specs.get(own))
        request = Request(inputs, leg.wanted, whole.id, self._parameters)
        trace = self._job.trace.step(model.observer.name or model.name, now) if self._job.trace else None
        submit = self._nested.get(node) or model.scheduler.submit
        try:
            self._running[node] = submit(request, partial(self._answered, leg, trace), now, trace, True)
        except BatchlineError as error:
            model.observer.failed(error, now)
            if trace:
                trace.end(error, "")
            raise self._naming(node, ModelError(str(error)) if self._is_let_down(node) else error) from None

    def _is_let_down(self, node: Node) -> bool:
        """Whether an earlier step left out or retyped a tensor, as a Python model can. No caller could."""
        specs = self._models[node].facts.signature.inputs_by_name
        return any(
            not specs[own].allows(self._values[name].dtype)
            if name in self._values
            else not specs[own].optional
            for own, name in node.inputs.items()
            if own in specs
        )

    def _answered(self, leg: Leg, trace: RequestTrace | None, outcome: Outcome) -> None:
        node = leg.node
        del self._running[node]
        if trace:
            trace.end(None if isinstance(outcome, Reply) else outcome, "")
        if self._stopped:
            return
        if not isinstance(outcome, Reply):
            self._finish(self._job, self._naming(node, outcome))
            return
        self._done.add(node)
        for own, tensor in outcome.outputs.items():
            self._values[node.outputs[own]] = tensor
        self._devices[outcome.device] = None
        if outcome.parameters:
            self._reply_parameters |= outcome.parameters
        try:
            self.advance(leg.followers)
        except BatchlineError as error:
            self._finish(self._job, error.with_traceback(None))
            return
        if not self._running:
            self._finish(self._job, self._reply())

    def _naming(self, node: Node, error: BatchlineError) -> BatchlineError:
        kind = next((kind for kind in REQUEST_ERRORS if isinstance(error, kind)), ModelError)
        return kind(f"in {node.label}: {error}" if self._names_steps else str(error))

    def _reply(self) -> Reply:
        values = self._values
        outputs = {
            spec.name: _fitted(values[spec.name], spec) for spec in self._outputs if spec.name in values
        }
        return Reply(outputs, joined_devices(self._devices), self._reply_parameters)


def joined_devices(devices: Collection[str]) -> str:
    """Each may itself be a list of several."""
    text = ",".join(devices)
    return text if len(devices) == 1 else ",".join(dict.fromkeys(text.split(",")))


def _fitted(tensor: Array, spec: TensorSpec | None) -> Array:
    """Adds or drops a batch axis of 1. The wiring lets ranks differ only in an ensemble."""
    if spec is None or spec.shape is None or tensor.ndim == len(spec.shape):
        return tensor
    if tensor.ndim + 1 == len(spec.shape):
        return tensor[None]
    return (
        tensor.reshape(tensor.shape[1:])
        if tensor.ndim - 1 == len(spec.shape) and len(tensor) == 1
        else tensor
    )
