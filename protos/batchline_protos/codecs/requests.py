"""Rules for reading a request that hold in both REST and gRPC."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

from batchline_protos.errors import InvalidInputError, shown
from batchline_protos.messages import Parameter, Request

_MAX_NAMES = 1 << 15
# They steer a transport, and so are neither the worker's business nor a reason to batch apart.
_TRANSPORT_PARAMETERS = frozenset(
    {"binary_data_size", "binary_data_output", "triton_enable_empty_final_response"}
)
# Ignoring one of these would answer a different question from the one asked.
_UNSUPPORTED_EXTENSIONS = {
    **dict.fromkeys(("sequence_id", "sequence_start", "sequence_end"), "sequence"),
    **dict.fromkeys(("shared_memory_region", "shared_memory_byte_size"), "shared memory"),
}


def limit_names(parameters: Sized | None, inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
    """For a large request. Wherever it is parsed, the event loop goes through its names one by one."""
    count = len(parameters or ()) + len(inputs) + len(outputs)
    if count <= _MAX_NAMES:
        count += sum([len(each.parameters or ()) for each in (*inputs, *outputs)])
    if count > _MAX_NAMES:
        raise InvalidInputError(f"expected at most {_MAX_NAMES} inputs, outputs and parameters, got {count}")


def own_parameters(parameters: Mapping[str, Parameter | None]) -> dict[str, Parameter]:
    """Raises InvalidInputError for one that asks for an extension that is not served."""
    own = {
        name: value
        for name, value in parameters.items()
        if value is not None and name not in _TRANSPORT_PARAMETERS
    }
    if own:
        _refuse_extensions(own)
    return own


def read_output_parameters(request: Request, output: str, parameters: Mapping[str, Parameter | None]) -> None:
    """Adds to `request.classes`."""
    try:
        _refuse_extensions(parameters)
    except InvalidInputError as error:
        raise about("output", output, error) from None
    count = parameters.get("classification")
    if count is not None and (type(count) is not int or count < 0):
        raise about(
            "output", output, f"expected 'classification' to be a number of classes, got {shown(count)}"
        )
    if count:
        request.classes = {**(request.classes or {}), output: count}


def _refuse_extensions(parameters: Mapping[str, Parameter | None]) -> None:
    for name, value in parameters.items():
        if value and name in _UNSUPPORTED_EXTENSIONS:
            raise InvalidInputError(
                f"parameter {name!r}: the {_UNSUPPORTED_EXTENSIONS[name]} extension is not supported"
            )


def about(role: str, name: str, problem: object) -> InvalidInputError:
    return InvalidInputError(f"{role} {shown(name)}: {problem}")


REPEATED = "expected it once, got it twice"
