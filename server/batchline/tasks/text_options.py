"""The `[text]` table of `model.toml`."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

PoolingMode: TypeAlias = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Gives: TypeAlias = Literal["embedding", "labels", "score"]


class TextOptions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each beats the files beside the model. None is what was not set."""

    gives: Gives | None = None
    output: str | None = None
    max_tokens: Annotated[int, Meta(ge=4, le=1 << 20)] | None = None
    """Special tokens and any prompt count."""
    pooling: PoolingMode | None = None
    normalize: bool | None = None
    lowercase: bool | None = None
    prompt: str | None = None
