"""What a model is given for a picture, and what its owner is told when that is unknown."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import ExifTags, Image

import batchline
from batchline.models.compiling import compile_bundle
from batchline.repository.layout import find_model
from batchline_protos.errors import InvalidInputError, SetupError
from tests import graphs
from tests.tasks.pictures import COLOURS, PLAIN, RED, encoded, filled, mirror, model_folder, scene

FREE = mirror("rows, channels, height, width")
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
UNIT = '[image]\nscale = 0.00392156862745098\nchannels = "rgb"\n'


@pytest.fixture
def load(tmp_path):
    def start(model, files):
        return stack.enter_context(batchline.load(model_folder(tmp_path / "m", model, files), device="cpu"))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = model_folder(tmp_path_factory.mktemp("seen"), mirror(), {"model.toml": PLAIN})
    with batchline.load(folder, device="cpu") as model:
        yield lambda file: given(model, file)


def given(model, file):
    return model.infer({"image": [file]})["y"][0]


def processor(kind, **fields):
    return {"preprocessor_config.json": json.dumps({"image_processor_type": kind, **fields})}


def best(model):
    reply = model.infer({"image": [filled(RED)]}, top_k=1)
    return reply["label"].item().decode(), reply["score"].item()


@pytest.mark.parametrize(
    ("mode", "kind", "options", "levels"),
    [
        ("RGBA", "PNG", {}, 0),
        ("RGB", "WEBP", {"lossless": True}, 0),
        ("RGB", "BMP", {}, 0),
        ("CMYK", "JPEG", {"quality": 100}, 2),
        ("RGB", "JPEG", {"quality": 100, "subsampling": 0, "progressive": True}, 2),
    ],
)
def test_every_form_of_a_colour_picture_gives_the_same_input(seen, mode, kind, options, levels):
    actual = seen(encoded(scene().convert(mode), kind, **options))
    np.testing.assert_allclose(actual, seen(encoded(scene())), atol=levels)


def test_grey_palette_and_16_bit_pictures_give_the_same_input_as_plain_ones(seen):
    grey, palette = scene().convert("L"), scene().quantize()
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for file, plain, levels in [
        (encoded(grey), grey, 0),
        (encoded(grey, "JPEG", quality=100), grey, 1),
        (encoded(grey.convert("LA")), grey, 0),
        (encoded(deep), grey, 0),
        (encoded(palette, transparency=bytes([128] * 256)), palette, 0),
        (encoded(palette, "GIF"), palette, 0),
    ]:
        np.testing.assert_allclose(seen(file), seen(encoded(plain.convert("RGB"))), atol=levels)


def stored_turned(picture, orientation, kind, **options):
    stored = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
    stored |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(picture.transpose(Image.Transpose[stored[orientation]]), kind, exif=exif, **options)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_picture_is_set_upright(seen, orientation):
    np.testing.assert_array_equal(seen(stored_turned(scene(), orientation, "PNG")), seen(encoded(scene())))


def test_a_draft_stays_near_the_full_picture_however_it_is_turned(load):
    model, picture = load(mirror(), {"model.toml": PLAIN + "draft = true"}), scene(161, 121)
    full = given(model, encoded(picture))
    for orientation in range(2, 9):
        file = stored_turned(picture, orientation, "JPEG", quality=100, subsampling=0)
        np.testing.assert_allclose(given(model, file), full, atol=4)


def test_a_background_shows_through(load):
    model = load(mirror(), {"model.toml": PLAIN + "background = [1, 2, 3]"})
    assert given(model, encoded(Image.new("RGBA", (8, 8), (*RED, 0))))[:, 0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("files", "resized", "resample", "crop"),
    [
        (processor("ViTImageProcessor", size=16), (16, 16), BILINEAR, 16),
        (processor("ConvNextFeatureExtractor", size=14, crop_pct=0.875), (21, 16), BICUBIC, 14),
        (processor("ConvNextImageProcessor", size={"shortest_edge": 384}), (384, 384), BICUBIC, 384),
        (processor("DeiTImageProcessorFast", size=20, crop_size=16), (20, 20), BICUBIC, 16),
        (processor("MobileNetV2ImageProcessor", size=20, crop_size=15, resample=0), (26, 20), 0, 15),
        (
            processor("CLIPImageProcessor", size=16, crop_size=16, image_mean=0.5, image_std=[0.5] * 3),
            (21, 16),
            BICUBIC,
            16,
        ),
        (processor(None, size=16) | {"config.json": '{"model_type": "vit"}'}, (16, 16), BILINEAR, 16),
        (
            {"model.toml": UNIT + "layout = 'NCHW'\nsize = 20\ncrop = 16\nmean = 0.5\nstd = 0.5"},
            (26, 20),
            BILINEAR,
            16,
        ),
    ],
)
def test_pictures_are_resized_cropped_and_normalised(load, files, resized, resample, crop):
    left, top = ((side - crop) // 2 for side in resized)
    pixels = np.asarray(scene().resize(resized, resample))[top : top + crop, left : left + crop]
    expected = pixels.transpose(2, 0, 1) / 127.5 - 1
    np.testing.assert_allclose(given(load(FREE, files), encoded(scene())), expected, atol=1e-6)


def test_bgr_in_nhwc_takes_its_mean_in_that_order(load):
    table = '[image]\nscale = 1\nchannels = "bgr"\nmean = [1, 2, 3]'
    model = load(mirror("rows, 4, 6, 3"), {"model.toml": table})
    np.testing.assert_array_equal(given(model, filled(RED)), np.broadcast_to([-1, -2, 252], (4, 6, 3)))


def test_a_uint8_model_gets_the_pixels(load):
    pixels = given(load(mirror("rows, 4, 6, 3", "uint8"), {"model.toml": PLAIN}), filled(RED))
    assert (pixels.dtype, pixels[0, 0].tolist()) == (np.uint8, list(RED))


@pytest.mark.parametrize(
    ("model", "files", "message"),
    [
        (COLOURS, {}, r"preprocessor_config.json.*\[image\].*`scale`"),
        (COLOURS, {"model.toml": "[image]\nscale = 1"}, "set `channels`"),
        (COLOURS, {"model.toml": PLAIN + "mean = [1, 2]"}, "set `mean`"),
        (COLOURS, {"model.toml": PLAIN + "size = 4\ncrop = 8"}, "at least the crop"),
        (FREE, {"model.toml": PLAIN}, "set `layout`"),
        (mirror("rows, 3, height, width"), {"model.toml": PLAIN}, "set `size`"),
        (COLOURS, processor("ViTImageProcessor"), r"give \[3, 224, 224\]"),
        (COLOURS, processor(None), "names no processor"),
        (COLOURS, processor("DetrImageProcessor"), "DetrImageProcessor"),
        (COLOURS, processor("ViTImageProcessor", do_pad=True), "do_pad"),
        (COLOURS, processor("ViTImageProcessor", size={"longest_edge": 8}), "longest_edge"),
        (COLOURS, processor("ViTImageProcessor", size="big"), "can't be used"),
        (COLOURS, {"preprocessor_config.json": "{"}, "not valid JSON"),
        (COLOURS, {"model.toml": PLAIN, "labels.txt": "a\nb"}, "2 labels, but output 'logits' has 3"),
    ],
)
def test_what_is_unknown_is_named_and_tensors_are_still_served(load, model, files, message):
    loaded = load(model, files)
    with pytest.raises(InvalidInputError, match=message):
        loaded.infer({"image": [filled(RED)]})
    assert loaded.infer({"x": np.zeros((1, 3, 8, 8), np.float32)}).outputs


def test_a_choice_may_be_in_any_letter_case(load):
    table = '[image]\nscale = 1\nchannels = "BGR"\nlayout = "nchw"'
    assert best(load(COLOURS, {"model.toml": table}))[0] == "2"


def test_a_misspelt_key_fails_the_load(load):
    with pytest.raises(SetupError, match="sizes"):
        load(COLOURS, {"model.toml": "[image]\nsizes = 3"})


SOFTMAX = np.e / (np.e + 2)
SIGMOID = 1 / (1 + np.exp(-1))


def ending_in(operator):
    return COLOURS.replace("logits = ", "mean = ").replace("axes)\n", f"axes)\nlogits = {operator}(mean)\n")


@pytest.mark.parametrize(
    ("model", "settings", "config", "score"),
    [
        (COLOURS, 'activation = "softmax"\n', {}, SOFTMAX),
        (ending_in("Softmax"), "", {}, SOFTMAX),
        (ending_in("Exp"), "", {}, np.exp(np.e) / (np.exp(np.e) + 2 * np.e)),
        (COLOURS, "", {}, 1),  # The means of pure red are probabilities already.
        (COLOURS, "", {"problem_type": "multi_label_classification"}, SIGMOID),
        (ending_in("Sigmoid"), "", {"problem_type": "multi_label_classification"}, SIGMOID),
    ],
)
def test_scores_become_probabilities_once(load, model, settings, config, score):
    files = {"model.toml": settings + UNIT, "config.json": json.dumps(config)}
    assert best(load(model, files)) == ("0", pytest.approx(score))


SAVED_ON_WINDOWS = {
    "Preprocessor_Config.JSON": '\ufeff{"feature_extractor_type": "ViTFeatureExtractor",\r\n"size": 8}',
    "CONFIG.json": '\ufeff{"id2label": {"1": "green", "0": "red", "2": "blue"}}\r\n',
}


@pytest.mark.parametrize(("place", "served"), [("", ""), ("3", ""), ("onnx", "onnx/model.onnx")])
def test_settings_are_found_and_go_into_a_bundle(tmp_path, place, served):
    folder = tmp_path / "m"
    model_folder(folder / place, COLOURS, {})
    for name, text in SAVED_ON_WINDOWS.items():
        (folder / name).write_bytes(text.encode())
    bundle = tmp_path / "m.batchline"
    compile_bundle(find_model(folder / served, {"device": "cpu"}), bundle, lambda *_: None)
    for path in (folder / served, bundle):
        with batchline.load(path, device="cpu") as model:
            assert best(model)[0] == "red"


def test_a_bundle_keeps_its_table_and_labels(tmp_path):
    folder = model_folder(
        tmp_path / "m", COLOURS, {"model.toml": PLAIN + "size = [8, 8]", "labels.txt": "r\ng\nb"}
    )
    compile_bundle(find_model(folder, {"device": "cpu"}), tmp_path / "m.batchline", lambda *_: None)
    with batchline.load(tmp_path / "m.batchline") as model:
        assert best(model)[0] == "r"


def test_a_file_among_unrelated_models_takes_no_settings(tmp_path):
    model_folder(tmp_path, graphs.ECHO, SAVED_ON_WINDOWS)
    path = graphs.save(tmp_path, COLOURS)
    with batchline.load(path, device="cpu") as model, pytest.raises(InvalidInputError, match="other models"):
        best(model)
