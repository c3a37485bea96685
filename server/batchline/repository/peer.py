"""What another server's config comes to, in our terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from batchline_protos.declaration import Declaration
from batchline_protos.errors import SetupError


@dataclass(frozen=True)
class VersionPolicy:
    latest: int | None = 1
    """How many to serve. None is all."""
    specific: Sequence[int] = ()

    def chosen(self, present: Sequence[int]) -> list[int]:
        """Both are oldest first."""
        if self.specific:
            return [version for version in present if version in self.specific]
        return list(present[-self.latest :] if self.latest else present)


@dataclass(frozen=True)
class PeerConfig:
    """The default stands for no config at all."""

    origin: str = ""
    """Where it came from, for messages."""
    name: str = ""
    file: str = ""
    """In each version's folder. Not yet checked."""
    options: Mapping[str, object] = field(default_factory=dict)
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    declared: Declaration = field(default_factory=Declaration)
    ignored: Sequence[str] = ()


def unsupported(origin: str, kind: str, name: str, supported: str) -> SetupError:
    return SetupError(
        f"{origin}: {kind} {name!r} is not supported, only {supported}; export the model to ONNX, "
        "run it from a model.py, or name a plugin's `worker` in a model.toml"
    )
