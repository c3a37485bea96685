"""Cuts a request's tokenized texts into pieces of equal length, so that nothing need be padded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from batchline.models.model import Model
from batchline.tasks.pieces import Cutting
from batchline_protos.datatypes import Tensors
from batchline_protos.messages import Parameters
from batchline_protos.signature import TensorSpec
from batchline_workers.tasks.tokens import TOKENS, token_count, unpack

TOKEN_COUNT = "prompt_tokens"
"""The reply parameter that counts the request's tokens."""

_PIECE_TOKENS_ON_CPU = 256
_PIECE_TOKENS_ON_ACCELERATOR = 4096


@dataclass(frozen=True)
class ByLength(Cutting):
    together: bool
    """Whether the model's rows are independent, so that a piece may hold several texts."""
    fixed_length: int | None

    def takes(self, model: Model) -> Sequence[TensorSpec]:
        return (TOKENS,)

    def cut(self, whole: Tensors, model: Model) -> list[list[int]]:
        """Neighbours are near in length, and so cheap to pad together."""
        tokens = _PIECE_TOKENS_ON_CPU if model.placement.device == "cpu" else _PIECE_TOKENS_ON_ACCELERATOR
        by_length = defaultdict(list)
        for place, row in enumerate(whole[TOKENS.name].tolist()):
            by_length[token_count(row)].append(place)
        pieces: list[list[int]] = []
        for length, places in sorted(by_length.items(), reverse=True):
            size = max(1, tokens // (self.fixed_length or length)) if self.together else 1
            pieces += (places[start : start + size] for start in range(0, len(places), size))
        return pieces

    def piece(self, whole: Tensors, places: list[int], model: Model) -> Tensors:
        rows = [whole[TOKENS.name][place] for place in places]
        return unpack(rows, model.facts.signature.required_inputs, self.fixed_length)

    def usage(self, whole: Tensors) -> Parameters:
        return {TOKEN_COUNT: sum(map(token_count, whole[TOKENS.name].tolist()))}
