"""The `[image]` table of `model.toml`."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from batchline_workers.tasks.preprocessing import MAX_PIXELS, Channels, Layout, Resample

_Side: TypeAlias = Annotated[int, Meta(ge=1, le=4096)]
# msgspec crashes on a union of a bounded int with tuple[_Side, _Side].
_Sides: TypeAlias = Annotated[tuple[_Side, ...], Meta(min_length=2, max_length=2)]
_Level: TypeAlias = Annotated[int, Meta(ge=0, le=255)]
_Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e9)]
_Finite: TypeAlias = Annotated[float, Meta(ge=-1e9, le=1e9)]


class ImageOptions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`Preprocessing` says what each means. None is what was not set."""

    size: _Side | _Sides | None = None
    crop: _Side | _Sides | None = None
    resample: Resample | None = None
    channels: Channels | None = None
    layout: Layout | None = None
    scale: _Positive | None = None
    mean: _Finite | tuple[_Finite, ...] | None = None
    std: _Positive | tuple[_Positive, ...] | None = None
    background: tuple[_Level, _Level, _Level] | None = None
    draft: bool = False
    max_pixels: Annotated[int, Meta(ge=1, le=MAX_PIXELS)] = MAX_PIXELS
