"""Decodes a caller's picture to upright 8-bit pixels of the size that a model takes."""

import binascii
import io
import re
from math import ceil

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from batchline_protos.datatypes import Array
from batchline_protos.errors import BatchlineError, InvalidInputError, TooLargeError, shown
from batchline_workers.tasks.preprocessing import MAX_ASPECT_RATIO, Preprocessing

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
"""Pillow reads many more, some by running other programs."""

_DRAFT_MARGIN = 1.75
"""How much larger than needed a JPEG is decoded, so that the model's own filter still does the last step."""
_BASE64_START = re.compile(rb"\s*(data:[^,]{0,200},)?(?=[\w+/=\s-]{16})")
_URL = re.compile(rb"\s*[A-Za-z]{2,10}://")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""


def read_pixels(sent: bytes, steps: Preprocessing) -> Array:
    """[height, width, channels], from a picture's file or that in base64. Every error is the caller's."""
    try:
        with _opened(sent) as picture:
            _require_usable_size(*picture.size, steps.max_pixels)
            resized = _resized(picture, steps)
    except BatchlineError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(f"the picture is over the limit of {steps.max_pixels:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InvalidInputError(f"the picture is damaged or cut short: {error}") from None
    height, width = steps.crop
    top, left = (resized.height - height) // 2, (resized.width - width) // 2
    pixels = np.atleast_3d(np.asarray(resized))[top : top + height, left : left + width]
    return pixels[..., ::-1] if steps.channels == "bgr" else pixels


def _opened(sent: bytes) -> Image.Image:
    if _URL.match(sent):
        raise InvalidInputError("URLs are never fetched; send the picture itself")
    try:
        start = _BASE64_START.match(sent)
        # Spare padding is ignored, and some encoders leave it out.
        file = binascii.a2b_base64(sent[start.end() :].translate(_FROM_URL_SAFE) + b"==") if start else sent
        return Image.open(io.BytesIO(file), formats=FORMATS)
    except (UnidentifiedImageError, binascii.Error):
        raise InvalidInputError(
            f"expected a picture ({', '.join(FORMATS)}), raw or in base64, "
            f"got {len(sent)} bytes that start {shown(sent[:24])}"
        ) from None


def _require_usable_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise TooLargeError(f"the picture is {width}x{height}, over the limit of {max_pixels:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InvalidInputError(
            f"the picture is {width}x{height}, and one side may be at most {MAX_ASPECT_RATIO} times the other"
        )


def _resized(picture: Image.Image, steps: Preprocessing) -> Image.Image:
    orientation = _orientation(picture)
    turned = -1 if orientation >= 5 else 1
    width, height = picture.size[::turned]
    size = steps.resized(height, width)[::-1]
    if steps.draft and steps.resample != "nearest":
        least_width, least_height = (ceil(side * _DRAFT_MARGIN) for side in size[::turned])
        if drafted := picture.draft(None, (least_width, least_height)):
            width, height = drafted[1][2:][::turned]  # type: ignore[assignment]
    plain = _plain(picture, steps)
    if orientation in _UPRIGHT:
        plain = plain.transpose(_UPRIGHT[orientation])
    # A draft's last row and column are only partly picture, and turning it may have brought them first.
    left = plain.width - width if orientation in (2, 3, 6, 7) else 0
    top = plain.height - height if orientation in (3, 4, 7, 8) else 0
    box = (left, top, left + width, top + height)
    return plain.resize((size[0], size[1]), Image.Resampling[steps.resample.upper()], box)


def _orientation(picture: Image.Image) -> int:
    """Damaged metadata is no reason to refuse sound pixels."""
    if picture.format == "PNG":
        picture.load()  # Its metadata may follow the pixels, whose faults must not be excused below.
    try:
        found = picture.getexif().get(ExifTags.Base.Orientation, 1)
        return int(found) if found in _UPRIGHT else 1
    except Exception:
        return 1


def _plain(picture: Image.Image, steps: Preprocessing) -> Image.Image:
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if steps.background:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, steps.background), picture)
    mode = "L" if steps.channels == "grey" else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)
