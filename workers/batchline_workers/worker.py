"""The contract between the server and the code that runs one kind of model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from batchline_protos.datatypes import Shape, Tensors, as_tensor
from batchline_protos.errors import InvalidInputError, ModelError, UnfitError
from batchline_protos.facts import Description, ModelFacts, Verdict
from batchline_protos.messages import Batch, Result
from batchline_protos.placement import Placement, percent
from batchline_protos.signature import Signature, TensorSpec

AUTO_TOLERANCE = 1e-4
NAMED_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Bundled:
    """What a bundle holds for its device."""

    folder: Path
    """Has the form of a cache."""
    environment: Mapping[str, str]
    shapes: Sequence[Mapping[str, Shape]]

    def check(self, environment: Mapping[str, str]) -> None:
        for part, then in self.environment.items():
            if (now := environment.get(part, "unknown")) != then:
                raise UnfitError(
                    f"the bundle was compiled with {part} {then}, and here it is {now}; compile it again"
                )


@dataclass(frozen=True)
class WorkerOptions:
    name: str = ""
    version: str = "1"
    config: Mapping[str, Any] = field(default_factory=dict)
    """Triton's ModelConfig in its JSON form, if the model came with one."""
    thread_counts: tuple[int, ...] = (1,)
    """The values of `Batch.threads` that the server would like to choose from, ascending."""
    lanes: int = 1
    """The most calls that the server would like to overlap."""
    lanes_were_given: bool = False
    """If not, `lanes` is only the number of CPUs, and a worker that waits on a device may choose its own."""
    device: str = "auto"
    fallback: bool = False
    """The CPU may take over from the device."""
    provider_options: Mapping[str, str] = field(default_factory=dict)
    min_offload: float = 0.5
    max_error: float | None = None
    sample: Tensors | None = None
    """The user's own inputs, for the proof."""
    max_rows: int | None = None
    assume_independent_rows: bool = False
    cache_dir: Path | None = None
    bundled: Bundled | None = None
    operators: Mapping[str, str] = field(default_factory=dict)
    """Custom operators, each as "file.py:function"."""
    frozen_file: Path | None = None
    """A copy of the model's file that can't change, for a worker that will be loaded more than once."""
    load_timeout_seconds: float = 1800
    run_timeout_seconds: float = 600
    """Both hold only in a child process, since a thread can't be stopped."""

    @property
    def tolerance(self) -> float:
        """How far a device may be from the CPU. One that the user named may compute in half precision."""
        if self.max_error is not None:
            return self.max_error
        return AUTO_TOLERANCE if self.device == "auto" else NAMED_TOLERANCE

    def require_offload(self, placement: Placement) -> None:
        if placement.offload < self.min_offload:
            advice = f"{placement.advice.rstrip('.')}; " if placement.advice else ""
            raise UnfitError(
                f"it takes {percent(placement.offload)} of the arithmetic, and --min-offload asks for "
                f"{100 * self.min_offload:g}%; {advice}`batchline explain` gives the reason for each node"
            )


class Worker:
    """Runs one model.

    A simple worker sets the attributes below and writes `infer`. One that needs more overrides `load` and
    `run`. Raise `InvalidInputError` for what is the request's fault: any other exception is the model's.
    """

    suffixes: ClassVar[Sequence[str]] = ()
    """The files that it serves, as in ".onnx"."""
    devices: ClassVar[Sequence[str] | None] = ("cpu",)
    """What `options.device` may be, besides "auto". None leaves it to `load` to refuse a name."""
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    independent_rows: bool = False
    """A promise that each output row depends only on the same input row, and that running one twice is
    harmless. Without it, requests run alone and whole."""
    concurrency: int | None = 1
    """How many calls may overlap. None is any number."""

    def __init__(self, path: Path, options: WorkerOptions) -> None:
        """Cheap: the expensive work belongs in `load`."""
        self.path = path
        self.options = options

    def describe(self) -> Description | None:
        """What `batchline inspect` can show without loading, and so also if that fails."""
        return None

    def load(self) -> ModelFacts:
        """Called once, off the event loop. Raise `SetupError` to say why the model can't be served."""
        declares = "declares" if self.independent_rows else "does not declare"
        return ModelFacts(
            Signature(tuple(self.inputs), tuple(self.outputs)),
            Verdict(self.independent_rows, f"its worker {declares} independent_rows"),
            concurrency=self.concurrency,
        )

    def infer(self, inputs: Tensors) -> Mapping[str, object]:
        """Named arrays to named arrays. It may change the first, and reuse the second in its next call."""
        raise NotImplementedError(f"{type(self).__name__} must define infer or run")

    def run(self, batch: Batch) -> Result:
        return Result(_copied(inferred(self, _copied(batch.inputs), batch.outputs)))

    def companions(self) -> Sequence[str]:
        """The other files that the model needs, relative to its folder. A bundle takes them along."""
        return ()

    def compile(self) -> Iterator[tuple[int, int]]:
        """Puts all that a bundle should hold into `options.cache_dir`, yielding the steps done and in all."""
        yield from ()

    def is_ready(self) -> bool:
        """False while it can't run a batch, as when its process is restarting. Must not block."""
        return True

    def placement(self) -> Placement | None:
        """The placement now, for a worker whose own can change after `load`. Must not block."""
        return None

    def to_probe(self, facts: ModelFacts) -> "Sequence[Loaded]":
        """Whatever must pass the server's probe before this worker, with these facts, is given batches."""
        return [Loaded(self, facts)]

    def watch(self, on_change: Callable[[ModelFacts], None]) -> None:
        """Asks to be called, on any thread, when the worker moves to a device with other lanes and costs."""

    def close(self) -> None:
        """Releases everything. Also called after a failed `load`."""


def inferred(worker: Worker, inputs: Tensors, wanted: Sequence[str]) -> Tensors:
    """Copies nothing, so the inputs may be changed, and the outputs hold only until the next call."""
    outputs = worker.infer(inputs)
    try:
        return {name: as_tensor(outputs[name]) for name in wanted if name in outputs}
    except InvalidInputError as error:
        raise ModelError(f"the model returned an output that is not a tensor: {error}") from None


def _copied(tensors: Tensors) -> Tensors:
    return {name: tensor.copy() for name, tensor in tensors.items()}


class Loaded(NamedTuple):
    worker: Worker
    facts: ModelFacts


def loaded(worker: Worker) -> Loaded:
    """Closes the worker if it fails to load."""
    with ExitStack() as on_failure:
        on_failure.callback(worker.close)
        facts = worker.load()
        on_failure.pop_all()
    return Loaded(worker, facts)
