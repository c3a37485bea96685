"""What ran where, and the evidence. As JSON, a `Placement` is the body of the `/placement` route."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from batchline_protos.errors import without_folders


class CpuNode(Struct, frozen=True):
    """A node of the user's own graph that the device didn't take."""

    node: str
    op: str
    reason: str
    inferred: bool = False
    """The runtime gave no reason, and this one was worked out."""
    share: float = 0
    """Of the model's estimated arithmetic."""


class Rung(Struct, frozen=True):
    """One set of input shapes, for a device that needs them fixed."""

    inputs: Mapping[str, tuple[int, ...]]
    state: Literal["compiling", "ready", "refused"]
    origin: str = ""
    open_seconds: float | None = None
    offload: float | None = None
    error: float | None = None
    reason: str = ""


class Fallback(Struct, frozen=True):
    """The CPU, standing by for a device."""

    device: str
    active: bool = False
    reason: str = ""
    """Why the device last failed."""
    count: int = 0
    """How often the CPU has taken over."""
    retrying: bool = False
    uncompiled_batches: int = 0
    """Those that the CPU ran while the device was sound, but had nothing compiled for their shapes."""


class Placement(Struct, frozen=True):
    device: str = "cpu"
    requested: str = "auto"
    emulated: bool = False
    offload: float = 0
    """The share of the estimated arithmetic that is not on the CPU."""
    error: float | None = 0
    """The largest difference from the CPU, over the output's largest magnitude. None if not compared."""
    nodes: int = 0
    """How many nodes of the user's graph compute something at run time. 0 if they were not counted."""
    cpu_nodes: tuple[CpuNode, ...] = ()
    partitions: int = 0
    """The pieces into which the nodes on the CPU cut the device's work."""
    advice: str = ""
    """The change that would gain most."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """The runtime, provider, driver and hardware. What was compiled holds only for these."""
    origin: str = ""
    """Where the device's program came from: "compiled", "cache" or "bundle"."""
    open_seconds: float | None = None
    """How long compiling or opening that program took."""
    shapes: tuple[Rung, ...] = ()
    passed_over: Mapping[str, str] = field(default_factory=dict)
    """Each device that was considered and not used, with the reason."""
    fallback: Fallback | None = None

    def for_callers(self) -> "Placement":
        """Its reasons don't say where files lie."""
        fallback = self.fallback
        return replace(
            self,
            shapes=tuple(replace(rung, reason=without_folders(rung.reason)) for rung in self.shapes),
            passed_over={device: without_folders(reason) for device, reason in self.passed_over.items()},
            fallback=fallback and replace(fallback, reason=without_folders(fallback.reason)),
        )

    @property
    def summary(self) -> str:
        if self.device == "cpu":
            return "cpu"
        error = "not compared with the CPU" if self.error is None else f"error {self.error:.2g}"
        emulated = "emulated, " * self.emulated
        return f"{self.device} ({emulated}{percent(self.offload)} of the arithmetic, {error})"


def described_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(dict.fromkeys(str(list(shape)) for shape in shapes.values()))


def percent(share: float) -> str:
    """Rounding never makes all or nothing of a part."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
