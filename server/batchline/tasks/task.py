"""What turns a picture or a text into a model's tensors, and its outputs into an answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from batchline.tasks.counts import require_few
from batchline.tasks.pieces import Cutting
from batchline_protos.errors import InvalidInputError
from batchline_workers.worker import Worker


@dataclass(frozen=True)
class Task:
    """The workers are not loaded yet. Both are given the request's parameters."""

    takes: Literal["image", "text"]
    """Also the name of the reader's first input, which is BYTES with one item in each row."""
    gives: Literal["labels", "embedding", "score", "tensors"]
    reader: Worker
    """Its outputs are named as the model's inputs, unless `cutting` stands between them."""
    writer: Worker | None
    """Its inputs are named as the model's outputs or inputs. Without one, the answer is the model's own."""
    max_items: int
    """In one request."""
    cutting: Cutting | None = None
    """Without one, a request's items reach the model together."""
    details: Mapping[str, str] = field(default_factory=dict)
    """For people: the settings that were found."""

    def require_count(self, count: int) -> None:
        if not count:
            raise InvalidInputError(f"expected at least one {self.takes}")
        require_few(count, self.max_items, self.takes + "s" * (self.max_items > 1))
