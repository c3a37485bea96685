"""Rules for reading a request that hold in both REST and gRPC."""

from collections.abc import Container, Mapping

from batchline_protos.errors import InvalidInputError, shown
from batchline_protos.messages import Parameter

# They steer a transport, and so are neither the worker's business nor a reason to batch apart.
_TRANSPORT_PARAMETERS = frozenset(
    {"binary_data_size", "binary_data_output", "triton_enable_empty_final_response"}
)
# Ignoring one of these would answer a different question from the one asked.
_UNSUPPORTED_OUTPUT_PARAMETERS = ("classification", "shared_memory_region")


def own_parameters(parameters: Mapping[str, Parameter | None]) -> dict[str, Parameter]:
    return {
        name: value
        for name, value in parameters.items()
        if value is not None and name not in _TRANSPORT_PARAMETERS
    }


def check_output_parameters(output: str, parameters: Container[str]) -> None:
    for name in _UNSUPPORTED_OUTPUT_PARAMETERS:
        if name in parameters:
            raise InvalidInputError(f"output {shown(output)}: the parameter {name!r} is not supported")


def about(role: str, name: str, problem: object) -> InvalidInputError:
    return InvalidInputError(f"{role} {shown(name)}: {problem}")


REPEATED = "expected it once, got it twice"
