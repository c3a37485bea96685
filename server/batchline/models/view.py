"""Shows callers a model as its Triton config declares it, having checked that the two agree."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from batchline_protos.datatypes import DTYPES, Shape, Tensors
from batchline_protos.declaration import Reshape, declared_datatype, declared_shape
from batchline_protos.errors import InvalidInputError, ModelError, SetupError
from batchline_protos.facts import ModelFacts, Verdict
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import Placement
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.worker import Worker


class DeclaredView:
    """Changes nothing for a model with no config, or for a Python model, whose config is its signature."""

    def __init__(self, config: Mapping[str, Any], facts: ModelFacts) -> None:
        self._config = {} if config.get("backend") == "python" else config
        signature = facts.signature
        self._into_model = {
            name: Reshape(callers, models)
            for name, callers, models in self._differing("input", signature.inputs_by_name)
        }
        self._out_of_model = {
            name: Reshape(models, callers)
            for name, callers, models in self._differing("output", signature.outputs_by_name)
        }

    def around(self, worker: Worker) -> Worker:
        """The worker itself, unless there is something to reshape."""
        if not (self._into_model or self._out_of_model):
            return worker
        return _ReshapingWorker(worker, self._into_model, self._out_of_model)

    def batchable(self, facts: ModelFacts) -> ModelFacts:
        """The verdict speaks of the model's axes, and holds only for those that callers see too."""
        verdict = facts.verdict
        for name, reshape in [*self._into_model.items(), *self._out_of_model.items()]:
            if verdict.independent and not reshape.keeps_rows:
                verdict = Verdict(False, f"its config reshapes {name!r} with no batch axis")
            elif verdict.padding:
                verdict = replace(verdict, padding=None, padding_reason=f"its config reshapes {name!r}")
        return replace(facts, verdict=verdict)

    def applied_to(self, facts: ModelFacts) -> ModelFacts:
        """Raises SetupError where the config contradicts the model."""
        if not self._config:
            return facts
        own = facts.signature
        inputs = self._specs("input", own.inputs_by_name)
        needed = tuple(spec for spec in own.required_inputs if all(spec.name != each.name for each in inputs))
        signature = Signature(
            inputs + needed if inputs else own.inputs,
            self._specs("output", own.outputs_by_name) or own.outputs,
        )
        return replace(facts, signature=signature, sample=facts.sample and _fitting(facts.sample, signature))

    def _shapes(self, tensor: Mapping[str, Any], own: TensorSpec) -> tuple[Shape, Shape]:
        """The caller's and the model's, according to the config."""
        callers = declared_shape(self._config, tensor["dims"])
        if "reshape" in tensor:
            return callers, declared_shape(self._config, tensor["reshape"]["shape"])
        # Triton has no scalars, so its configs call one [1].
        return callers, () if own.shape == () and set(callers) == {1} else callers

    def _differing(self, role: str, specs: Mapping[str, TensorSpec]) -> Iterator[tuple[str, Shape, Shape]]:
        for tensor in self._config.get(role, ()):
            name = tensor["name"]
            if name not in specs:
                raise SetupError(
                    f"its config lists the {role} {name!r}, but the model has only {list(specs)}"
                )
            callers, models = self._shapes(tensor, specs[name])
            if callers != models:
                yield name, callers, models

    def _specs(self, role: str, specs: Mapping[str, TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(self._spec(role, tensor, specs[tensor["name"]]) for tensor in self._config[role])

    def _spec(self, role: str, tensor: Mapping[str, Any], own: TensorSpec) -> TensorSpec:
        says = f"its config has the {role} {own.name!r} as"
        datatype = declared_datatype(tensor)
        if datatype and not own.allows(DTYPES[datatype]):
            raise SetupError(f"{says} {datatype}, but the model has {own.datatype_text}")
        if not tensor["dims"]:
            return own
        callers, models = self._shapes(tensor, own)
        if own.shape is None:
            return replace(own, shape=callers)
        if len(models) != len(own.shape) or any(
            -1 not in sizes and sizes[0] != sizes[1] for sizes in zip(models, own.wire_shape, strict=True)
        ):
            hint = " (max_batch_size adds the first axis)" if self._config["max_batch_size"] else ""
            raise SetupError(f"{says} {list(models)}{hint}, but the model has {own.shape_text}")
        # Where the config leaves a size free, the model's own still holds, and so does its name.
        free = (size for size, declared in zip(own.shape, models, strict=True) if declared == -1)
        shape = [next(free) if size == -1 else size for size in callers]
        return replace(own, shape=shape, layout=own.layout if callers == models else "")


def _fitting(sample: Tensors, signature: Signature) -> Tensors | None:
    try:
        signature.check_inputs(sample)
    except InvalidInputError:
        return sample_inputs(signature)
    return sample


class _ReshapingWorker(Worker):
    """Wraps a worker that is loaded already."""

    def __init__(self, inner: Worker, inputs: Mapping[str, Reshape], outputs: Mapping[str, Reshape]) -> None:
        super().__init__(inner.path, inner.options)
        self._inner = inner
        self._into_model = inputs
        self._out_of_model = outputs

    def run(self, batch: Batch) -> Result:
        inputs = _reshaped(batch.inputs, self._into_model)
        result = self._inner.run(msgspec.structs.replace(batch, inputs=inputs))
        return msgspec.structs.replace(result, outputs=_reshaped(result.outputs, self._out_of_model))

    def companions(self) -> Sequence[str]:
        return self._inner.companions()

    def compile(self) -> Iterator[tuple[int, int]]:
        return self._inner.compile()

    def is_ready(self) -> bool:
        return self._inner.is_ready()

    def placement(self) -> Placement | None:
        return self._inner.placement()

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        self._inner.watch(on_change)

    def close(self) -> None:
        self._inner.close()


def _reshaped(tensors: Tensors, reshapes: Mapping[str, Reshape]) -> Tensors:
    tensors = dict(tensors)
    for name in reshapes.keys() & tensors.keys():
        try:
            tensors[name] = reshapes[name](tensors[name])
        except ValueError:
            came, declared = list(tensors[name].shape), list(reshapes[name].before)
            raise ModelError(f"{name!r} has shape {came}, but the model's config says {declared}") from None
    return tensors
