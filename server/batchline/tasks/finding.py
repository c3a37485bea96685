"""Works out from a model's signature, and the files beside it, whether it can take images or text."""

from collections.abc import Callable, Sequence

from batchline.models.source import ModelSource
from batchline.tasks.images import find_image_task
from batchline.tasks.task import Task
from batchline.tasks.texts import find_text_task
from batchline_protos.facts import ModelFacts

_FINDERS: Sequence[Callable[[ModelSource, ModelFacts], Task | None]] = (find_text_task, find_image_task)
"""Each returns None for a model of another kind. For one of its own that lacks a setting, it raises a
SetupError that says what to set; callers see that, and the model still serves tensors."""


def find_task(source: ModelSource, facts: ModelFacts) -> Task | None:
    """Blocks."""
    return next(filter(None, (find(source, facts) for find in _FINDERS)), None)
