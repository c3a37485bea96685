"""Works out whether a model takes pictures, and how they are prepared for it."""

import re

import msgspec

from batchline.models.source import ModelSource
from batchline.tasks import image_processors
from batchline.tasks.image_options import ImageOptions
from batchline.tasks.labels import labels_writer
from batchline.tasks.pieces import Cutting
from batchline.tasks.settings_files import SettingsFiles
from batchline.tasks.task import Task
from batchline_protos.datatypes import FLOATS
from batchline_protos.errors import SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.tasks.preprocessing import Layout, Preprocessing

MAX_IMAGES = 64

_CHANNEL_AXES: dict[Layout, int] = {"NCHW": 1, "NHWC": 3}
_NOT_CLASSES = re.compile("embed|pooler|hidden|feature", re.IGNORECASE)


def find_image_task(source: ModelSource, facts: ModelFacts) -> Task | None:
    inputs = facts.signature.required_inputs
    if len(inputs) != 1 or not _may_be_pixels(inputs[0]):
        if source.options.image != ImageOptions():
            raise SetupError("[image] needs a model with one float or UINT8 input, in NCHW or NHWC")
        return None
    taken, files = inputs[0], SettingsFiles(source)
    steps = _preprocessing(_options(source, files, taken), taken)
    scores = _class_scores(facts.signature)

    from batchline_workers.tasks.image_reader import (
        ImageReader,  # Pillow loads only for a model that uses it.
    )

    rows, cutting = taken.wire_shape[0], None
    if rows in (-1, 1) and not facts.verdict.independent:
        # Together, pictures would change each other's answers. Only labels are sure to have a row for each.
        rows, cutting = (-1, Cutting()) if scores else (1, None)
    return Task(
        "image",
        "labels" if scores else "tensors",
        ImageReader(taken, steps),
        labels_writer(source, files, scores) if scores else None,
        MAX_IMAGES if rows == -1 else rows,
        cutting,
        details={name: str(value) for name, value in vars(steps).items() if value is not None},
    )


def _may_be_pixels(spec: TensorSpec) -> bool:
    return spec.datatype in (*FLOATS, "UINT8") and len(spec.wire_shape) == 4 and bool(_layouts(spec))


def _layouts(spec: TensorSpec) -> list[Layout]:
    """Those that its shape allows. An axis of 1 or 3 says more than a free one."""
    for sizes in ((1, 3), (-1,)):
        if found := [name for name, axis in _CHANNEL_AXES.items() if spec.wire_shape[axis] in sizes]:
            return [name for name in found if name == spec.layout] or found
    return []


def _class_scores(signature: Signature) -> TensorSpec | None:
    """The output with one value for each class, if the model is a classifier."""
    outputs = signature.outputs
    spec = signature.outputs_by_name.get("logits", outputs[0] if len(outputs) == 1 else None)
    if spec is None or spec.datatype not in FLOATS or _NOT_CLASSES.search(spec.name.split("/")[-1]):
        return None
    is_vector = len(spec.wire_shape) > 1 and sum(size != 1 for size in spec.wire_shape[1:]) <= 1
    return spec if is_vector else None


def _options(source: ModelSource, files: SettingsFiles, taken: TensorSpec) -> ImageOptions:
    """A table that sets `scale` stands alone. Any other only changes what the processor's file says."""
    table = source.options.image
    if table.scale is not None:
        return table
    if saved := files.table(image_processors.FILE):
        layouts = _layouts(taken)
        processor = image_processors.read_processor(saved, files.table("config.json").get("model_type"))
        base = {"layout": layouts[0], **msgspec.to_builtins(processor)}
        if taken.wire_shape[_CHANNEL_AXES[table.layout or layouts[0]]] == 1:
            base["channels"] = "grey"
        return msgspec.convert(base | msgspec.to_builtins(table), ImageOptions)
    own_folder = " Its folder holds other models too, so move it to one of its own." * bool(files.passed_over)
    raise SetupError(
        f"nothing says how to prepare a picture for it. Put its {image_processors.FILE} in its folder, or "
        "an [image] table in model.toml with `scale` (0.00392157 for pixels from 0 to 1, or 1 for 0 to 255), "
        f"`channels`, and any `mean`, `std`, `size` and `crop`, and serve the folder.{own_folder}"
    )


def _preprocessing(options: ImageOptions, taken: TensorSpec) -> Preprocessing:
    layouts = _layouts(taken)
    if options.layout is None and len(layouts) > 1:
        raise _unset("layout", f'"NCHW" or "NHWC", as {taken.shape_text} could be either')
    layout = options.layout or layouts[0]
    sides = taken.wire_shape[1:]
    depth = sides.pop(_CHANNEL_AXES[layout] - 1)
    if options.channels is None and depth != 1:
        raise _unset("channels", '"rgb" or "bgr", whichever it was trained on')
    channels = options.channels or "grey"
    size, crop = _geometry(options, (sides[0], sides[1]))
    count = 1 if channels == "grey" else 3
    assert options.scale is not None
    steps = Preprocessing(
        size,
        crop,
        options.resample or "bilinear",
        channels,
        layout,
        options.scale,
        _per_channel("mean", 0 if options.mean is None else options.mean, count),
        _per_channel("std", 1 if options.std is None else options.std, count),
        options.background,
        options.draft,
        options.max_pixels,
    )
    if any(own not in (-1, made) for own, made in zip(taken.wire_shape[1:], steps.shape, strict=True)):
        raise SetupError(
            f"its image settings give {list(steps.shape)} in {layout}, but input {taken.name!r} takes "
            f"{taken.shape_text}; set `size`, `crop`, `channels` or `layout` under [image] in model.toml"
        )
    if taken.datatype == "UINT8" and (steps.scale != 1 or any(steps.mean) or set(steps.std) != {1}):
        raise _unset("scale", f"1, with no `mean` or `std`, as input {taken.name!r} is UINT8")
    return steps


def _geometry(options: ImageOptions, own: tuple[int, int]) -> tuple[int | tuple[int, int], tuple[int, int]]:
    """The size to resize to, and the crop. `own` is the height and width of the model's input."""
    fixed = None if -1 in own else own
    size = options.size or options.crop or fixed
    if size is None:
        raise _unset("size", "[height, width], as the model takes any")
    crop = _pair(options.crop or (fixed if isinstance(size, int) else None) or size)
    if any(kept > side for kept, side in zip(crop, _pair(size), strict=True)):
        raise _unset("size", f"at least the crop of {list(crop)}, not {size}")
    return size if isinstance(size, int) else _pair(size), crop


def _pair(size: int | tuple[int, ...]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _per_channel(name: str, given: float | tuple[float, ...], count: int) -> tuple[float, ...]:
    values = given if isinstance(given, tuple) else (given,)
    if len(values) not in (1, count):
        raise _unset(name, f"one number, or one for each of {count} channels, not {list(values)}")
    return values * (count // len(values))


def _unset(name: str, wanted: str) -> SetupError:
    return SetupError(f"set `{name}` under [image] in model.toml to {wanted}")
