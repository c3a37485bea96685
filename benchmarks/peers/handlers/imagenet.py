"""The usual steps around an ImageNet classifier, as a handler's author would write them."""

import io

import numpy as np
from PIL import Image

RESIZE, CROP = 256, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PROCESSOR = {
    "image_processor_type": "MobileNetV2ImageProcessor",
    "size": {"shortest_edge": RESIZE},
    "crop_size": CROP,
    "image_mean": MEAN,
    "image_std": STD,
}
"""The same steps, as Batchline is told them."""


def prepared(jpeg: bytes) -> dict[str, np.ndarray]:
    picture = Image.open(io.BytesIO(jpeg))
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    width, height = (RESIZE * side // min(picture.size) for side in picture.size)
    left, top = (width - CROP) // 2, (height - CROP) // 2
    picture = picture.resize((width, height), Image.BILINEAR).crop((left, top, left + CROP, top + CROP))
    pixels = (np.asarray(picture, np.float32) / 255 - np.float32(MEAN)) / np.float32(STD)
    return {"x": np.ascontiguousarray(pixels.transpose(2, 0, 1))[np.newaxis]}


def best_labels(logits: np.ndarray) -> list[dict]:
    scores = np.exp(logits - logits.max())
    scores /= scores.sum()
    return [{"label": str(index), "score": float(scores[index])} for index in np.argsort(-logits)[:5]]
