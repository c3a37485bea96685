"""What a worker tells the server about a model that it has loaded. All of it is plain and picklable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from batchline_protos.datatypes import Tensors
from batchline_protos.placement import Placement
from batchline_protos.signature import Signature


@dataclass(frozen=True)
class Padding:
    """How requests of different lengths may share a batch.

    Lengthening every input in `input_axes` changes no value at an original position, provided that `mask`
    is lengthened with zeros, and that the request's own holds only 0 and 1, with a 1 in every row.
    """

    mask: str
    """An input of shape [rows, length]."""
    input_axes: Mapping[str, int]
    output_axes: Mapping[str, int]
    """The outputs that have the length axis, and so are trimmed. The others are returned whole."""


@dataclass(frozen=True)
class Verdict:
    """Whether each output row depends on nothing but the same row of the inputs."""

    independent: bool
    reason: str
    """A clause for people. Where one node decided the verdict, it names that node."""
    fixed_rows: int | None = None
    """The only number of rows that the worker can run, where its batch is fixed."""
    padding: Padding | None = None
    padding_reason: str = ""
    """Why lengths are, or are not, padded together. Empty where the model has no length to pad."""

    def __str__(self) -> str:
        if not self.independent:
            return f"requests run alone: {self.reason}"
        text = f"requests are batched: {self.reason}"
        if self.fixed_rows:
            text += f"; each batch is filled or split to a size of {self.fixed_rows}"
        if self.padding_reason:
            text += f"; lengths are {'' if self.padding else 'not '}padded together: {self.padding_reason}"
        return text


@dataclass(frozen=True)
class WholeRequests:
    """The worker takes a list of requests that are never joined, split or padded, and answers each in
    `Result.replies`. The verdict says whether that list may hold more than one."""

    max_rows: int
    """In one call, and so in one request. Zero if the tensors have no axis of rows."""
    ragged: frozenset[str] = frozenset()
    """The inputs whose shapes may differ within a call."""


@dataclass(frozen=True)
class Description:
    """What a file says of itself, whether or not it can run."""

    signature: Signature
    details: Mapping[str, str]
    placement: Placement | None = None
    """Where the file's own compiler put its nodes."""


@dataclass(frozen=True)
class ModelFacts:
    signature: Signature
    verdict: Verdict
    platform: str = "python"
    placement: Placement = field(default_factory=Placement)
    tolerance: float = 1e-5
    """How far batching may move an answer, relative to the output's largest magnitude."""
    concurrency: int | None = 1
    """How many calls to `run` may overlap. None is any number."""
    repeatable: bool = False
    """Running a request twice is harmless. Independent rows imply it."""
    waits_on_device: bool = False
    """Its calls take no CPU to speak of, so all that may overlap do, however few CPUs there are."""
    thread_counts: tuple[int, ...] = (1,)
    """The values of `Batch.threads` that the worker can honour, ascending."""
    cost_follows_shape: bool = False
    """A run only computes, in this process, and no input value can make it take longer."""
    sample: Tensors | None = None
    """Inputs that are known to run. Giving them lets the server probe the model at load."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Further lines for `batchline inspect`."""
    whole_requests: WholeRequests | None = None
    config: Mapping[str, Any] | None = None
    """Triton's ModelConfig in its JSON form, if the model's own code has added to it."""
