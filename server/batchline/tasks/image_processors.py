"""Reads a `preprocessor_config.json` as transformers does, for the processors that can be reproduced."""

import re
from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from batchline.tasks.image_options import ImageOptions
from batchline_protos.errors import SetupError, shown
from batchline_workers.tasks.preprocessing import Resample

FILE = "preprocessor_config.json"

_FILTERS = dict(enumerate(get_args(Resample)))
_BICUBIC = 3
_CONVNEXT_STRETCHES_FROM = 384
_COMMON: dict[str, Any] = {
    "do_resize": True,
    "size": 224,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
    "default_to_square": True,
}
_CROPPING = {"default_to_square": False, "do_center_crop": True}
_CLIP = _CROPPING | {
    "resample": _BICUBIC,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "Beit": {"resample": _BICUBIC},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"size": 384, "resample": _BICUBIC, "crop_pct": 224 / 256, "default_to_square": False},
    "DeiT": {"size": 256, "resample": _BICUBIC, "do_center_crop": True},
    "MobileNetV1": _CROPPING | {"size": 256},
    "MobileNetV2": _CROPPING | {"size": 256},
    "Siglip": {"resample": _BICUBIC},
    "ViT": {},
}
"""What each processor assumes where its file is silent, beyond what all do."""
_BY_MODEL_TYPE = {
    **{kind.lower(): kind for kind in _DEFAULTS},
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("swin", "swinv2"), "ViT"),
    "dinov2": "Bit",
}
_HARMLESS_STEPS = ("do_convert_rgb", "do_reduce_labels")


def read_processor(saved: Mapping[str, Any], model_type: object) -> ImageOptions:
    """An older file names no processor, and goes by the `model_type` in `config.json`. Raises SetupError for
    whatever would not be reproduced."""
    name = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    name = name or _BY_MODEL_TYPE.get(str(model_type).replace("_", ""))
    if name is None:
        raise _refusal("it names no processor, and no model_type in config.json implies one")
    kind = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(name))
    if kind not in _DEFAULTS:
        raise _refusal(f"its processor is {shown(name)}, and only {', '.join(_DEFAULTS)} are reproduced")
    config = {**_COMMON, **_DEFAULTS[kind], **{key: each for key, each in saved.items() if each is not None}}
    for key, value in config.items():
        if value and key.startswith("do_") and key not in (*_COMMON, *_HARMLESS_STEPS):
            raise _refusal(f"{key} is not reproduced")
    if not config["do_resize"]:
        raise _refusal("do_resize = false is not reproduced")
    try:
        size, crop = _geometry(kind, config)
        table = {
            "size": size,
            "crop": crop,
            "resample": _FILTERS.get(config["resample"], config["resample"]),
            "channels": "rgb",
            "scale": config["rescale_factor"] if config["do_rescale"] else 1,
        }
        if config["do_normalize"]:
            table |= {"mean": config["image_mean"], "std": config["image_std"]}
        return msgspec.convert(table, ImageOptions)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise _refusal(f"a value can't be used ({error})") from None


def _geometry(kind: str, config: Mapping[str, Any]) -> tuple[object, object]:
    size = _size(config, "size", square=config["default_to_square"])
    if kind == "ConvNext":
        if not isinstance(size, int) or config["do_center_crop"]:
            raise _refusal("ConvNext is reproduced with a shortest_edge size, and no crop but its crop_pct")
        return ((size, size) if size >= _CONVNEXT_STRETCHES_FROM else int(size / config["crop_pct"])), size
    if config["do_center_crop"]:
        return size, _size(config, "crop_size", square=True)
    if isinstance(size, int):
        raise _refusal("a shortest_edge size without a crop gives each picture a shape of its own")
    return size, size


def _size(config: Mapping[str, Any], key: str, *, square: bool) -> object:
    size = config[key]
    if not isinstance(size, dict):
        return (size, size) if square and isinstance(size, int) else size
    given = {name for name, value in size.items() if value is not None}
    if given == {"shortest_edge"}:
        return size["shortest_edge"]
    if given == {"height", "width"}:
        return size["height"], size["width"]
    raise _refusal(f"{key} = {shown(size)} is not reproduced")


def _refusal(reason: str) -> SetupError:
    return SetupError(f"{FILE}: {reason}; give the steps in an [image] table in model.toml, with `scale`")
