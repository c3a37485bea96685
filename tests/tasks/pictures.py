"""Small pictures, and models whose answers show what was made of them."""

import io

import numpy as np
from PIL import Image

from tests import graphs

COLOURS = """colours (float[rows, 3, 8, 8] x) => (float[rows, 3] logits) <int64[2] axes = {2, 3}> {
    logits = ReduceMean<keepdims = 0>(x, axes)
}"""
PLAIN = '[image]\nscale = 1\nchannels = "rgb"\n'
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def mirror(shape="rows, 3, 8, 8", element="float"):
    return f"mirror ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}"


def model_folder(folder, model, files):
    folder.mkdir(parents=True, exist_ok=True)
    graphs.save(folder, model, "model")
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def filled(colour, kind="PNG", size=(12, 10)):
    return encoded(Image.new("RGB", size, colour), kind)


def scene(width=64, height=48):
    """Smooth, and different under every turn and flip."""
    patches = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(patches).resize((width, height), Image.Resampling.BILINEAR)
