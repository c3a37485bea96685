"""Batchline, an inference server. Names are imported on first use, which keeps the command line quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchline.local import LocalModel as LocalModel
    from batchline.local import load as load
    from batchline_protos.errors import BatchlineError as BatchlineError
    from batchline_protos.errors import InvalidInputError as InvalidInputError
    from batchline_protos.errors import ModelError as ModelError
    from batchline_protos.errors import SetupError as SetupError
    from batchline_protos.facts import ModelFacts as ModelFacts
    from batchline_protos.messages import Batch as Batch
    from batchline_protos.messages import Reply as Reply
    from batchline_protos.messages import Result as Result
    from batchline_protos.signature import TensorSpec as TensorSpec
    from batchline_workers.worker import Worker as Worker

_EXPORTS = {
    "batchline.local": ("LocalModel", "load"),
    "batchline_protos.errors": ("BatchlineError", "InvalidInputError", "ModelError", "SetupError"),
    "batchline_protos.facts": ("ModelFacts",),
    "batchline_protos.messages": ("Batch", "Reply", "Result"),
    "batchline_protos.signature": ("TensorSpec",),
    "batchline_workers.worker": ("Worker",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'batchline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
