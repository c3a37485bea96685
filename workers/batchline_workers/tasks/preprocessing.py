"""How a picture becomes a model's input."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Resample: TypeAlias = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
"""In the order of Pillow's numbers for them."""
Channels: TypeAlias = Literal["rgb", "bgr", "grey"]
Layout: TypeAlias = Literal["NCHW", "NHWC"]

MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 100


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, and then take (pixel * scale - mean) / std. Pairs are (height, width)."""

    size: int | tuple[int, int]
    """One number is the shorter edge, and keeps the picture's proportions."""
    crop: tuple[int, int]
    resample: Resample
    channels: Channels
    layout: Layout
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both have one value for each channel, in the model's order."""
    background: tuple[int, int, int] | None
    """What shows through a transparent picture. Without it, alpha is dropped."""
    draft: bool
    """Decodes a large JPEG at a fraction of its size, which is faster and moves the scores a little."""
    max_pixels: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.mean), *self.crop) if self.layout == "NCHW" else (*self.crop, len(self.mean))

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.size, int):
            return self.size
        shorter = min(height, width)
        return self.size * height // shorter, self.size * width // shorter
