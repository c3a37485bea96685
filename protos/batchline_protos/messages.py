"""What travels between a caller, the batcher and a worker."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from msgspec import Struct

from batchline_protos.datatypes import Array, Tensors
from batchline_protos.errors import BatchlineError
from batchline_protos.profile import Profile

Parameter: TypeAlias = bool | int | float | str
Parameters: TypeAlias = Mapping[str, Parameter]

NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Request(Struct, gc=False):
    inputs: Tensors
    outputs: tuple[str, ...] = ()
    """Empty means all of them."""
    id: str = ""
    """The caller's own label. It may be empty or repeated, so it is never a key."""
    parameters: Parameters = NOTHING
    input_parameters: Mapping[str, Parameters] = NOTHING
    shapes_key: Hashable = None
    """If given, it is equal only for requests whose inputs have the same names, datatypes and shapes."""
    classes: dict[str, int] | None = None
    """The outputs that are wanted as their highest scores, and how many of those. Workers ignore it."""


class Reply(Struct, gc=False):
    outputs: Tensors
    device: str
    """What really ran the request."""
    parameters: Parameters = NOTHING
    profile: Profile | None = None

    def __getitem__(self, output: str) -> Array:
        return self.outputs[output]


Outcome: TypeAlias = Reply | BatchlineError


class Batch(Struct):
    """One call to a worker, which must leave the arrays in it unchanged."""

    inputs: Tensors
    """The requests' tensors, joined in order along axis 0, then any rows that fill a fixed batch.
    Empty for a worker that takes whole requests."""
    outputs: Sequence[str]
    """The outputs that at least one request wants."""
    requests: Sequence[Request] = ()
    rows: Sequence[int] = ()
    """How many rows belong to each request."""
    threads: int = 1
    """How many cores the call may use: one of the worker's `thread_counts`."""
    profile: bool = False
    """Asks for `Result.profile`. A worker that gives none is timed as a whole."""


class Result(Struct):
    """A worker's answer to a batch. The arrays pass to the server, so the worker must not reuse them."""

    outputs: Tensors
    device: str = "cpu"
    errors: Mapping[int, BatchlineError] = NOTHING
    """By position in `Batch.requests`. A failed request's rows stay in `outputs`, and are dropped."""
    parameters: Mapping[int, Parameters] = NOTHING
    """Reply parameters, by position in `Batch.requests`."""
    profile: Profile | BatchlineError | None = None
    """An error says why one could not be made, although the batch itself ran."""
    replies: Mapping[int, Tensors] = NOTHING
    """In place of `outputs`, from a worker that takes whole requests. By position in `Batch.requests`."""
