"""amdinfer's lenient binding: its callers send one sample, with no batch axis and under made-up names."""

from collections.abc import Callable

from msgspec.structs import replace

from batchline_protos.datatypes import Array, Tensors
from batchline_protos.errors import InvalidInputError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Reply, Request
from batchline_protos.signature import Signature, TensorSpec


def bind(request: Request, facts: ModelFacts) -> tuple[Request, Callable[[Reply], Reply] | None]:
    """Returns the request as the model takes it, and what undoes that in the reply. Whatever still doesn't
    fit is left for the usual checks to refuse."""
    specs = facts.signature.inputs_by_name
    names = _model_names(request.inputs, facts.signature)
    inputs = {names[name]: tensor for name, tensor in request.inputs.items()}
    samples = [name for name in inputs if name in specs and _lacks_batch_axis(inputs[name], specs[name])]
    bound = replace(
        request,
        inputs=inputs | {name: inputs[name][None] for name in samples},
        input_parameters={names[name]: own for name, own in request.input_parameters.items()},
        shapes_key=None,
    )
    if not samples:
        return bound, None
    batch_axes = {1, *(_first_axis(specs[name]) for name in samples)}

    def sample_of(name: str, tensor: Array) -> Array:
        has_rows = (
            facts.verdict.independent or _first_axis(facts.signature.outputs_by_name[name]) in batch_axes
        )
        # The last axis stays, because amdinfer has no scalars.
        return tensor[0] if has_rows and tensor.ndim > 1 and len(tensor) == 1 else tensor

    return bound, lambda reply: replace(
        reply, outputs={name: sample_of(name, tensor) for name, tensor in reply.outputs.items()}
    )


def _model_names(tensors: Tensors, signature: Signature) -> dict[str, str]:
    """The model's name for each of the caller's."""
    specs = signature.required_inputs
    if len(tensors) == len(specs) and tensors.keys().isdisjoint(signature.inputs_by_name):
        if len(specs) == 1:
            return dict.fromkeys(tensors, specs[0].name)
        by_position = {f"input{index}": spec for index, spec in enumerate(specs)}
        if tensors.keys() == by_position.keys():
            for name, spec in by_position.items():
                if rival := next(
                    (each for each in specs if each != spec and _fits(tensors[name], each)), None
                ):
                    raise InvalidInputError(
                        f"input {name!r} is not bound to {spec.name!r} by its position, because it could be "
                        f"meant for {rival.name!r}; give each input the model's name for it"
                    )
            return {name: spec.name for name, spec in by_position.items()}
    return {name: name for name in tensors}


def _first_axis(spec: TensorSpec) -> int | str | None:
    return spec.shape[0] if spec.shape else None


def _lacks_batch_axis(tensor: Array, spec: TensorSpec) -> bool:
    return spec.shape is not None and tensor.ndim == len(spec.shape) - 1 and spec.wire_shape[0] in (-1, 1)


def _fits(tensor: Array, spec: TensorSpec) -> bool:
    try:
        spec.check(tensor[None] if _lacks_batch_axis(tensor, spec) else tensor)
    except InvalidInputError:
        return False
    return True
