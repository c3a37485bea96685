"""Sending pictures from the page, in Chromium."""

from contextlib import closing

import pytest
from PIL import Image

from tests.servers import Server
from tests.ui.models import AWKWARD_NAME, MARKUP, add
from tests.ui.pages import forgive, run_copied_curl, send

pytestmark = pytest.mark.full

COLOURS = """colours (float[rows, 3, 8, 8] pixels) => (float[rows, 3] logits) <int64[2] sides = {2, 3}> {
    logits = ReduceMean<keepdims = 0>(pixels, sides)
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("tasks")
    colours = add(repository, AWKWARD_NAME, COLOURS, '[image]\nscale = 0.02\nchannels = "rgb"')
    (colours / "labels.txt").write_text(f"{MARKUP}\ngreen\nblue\n")
    add(repository, "unprepared", COLOURS)
    with closing(Server(repository)) as server:
        yield server


def drop(page, content):
    carrying = """(bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "dropped"));
        return transfer;
    }"""
    transfer = page.evaluate_handle(carrying, list(content))
    page.get_by_text("Drop an image").dispatch_event("drop", {"dataTransfer": transfer})
    return page.locator("#try .result")


def test_choosing_a_picture_by_keyboard(server, visit, expect, tmp_path):
    picture = tmp_path / "-it's $red; `x` é.png"
    Image.new("RGB", (20, 20), "red").save(picture)
    page = visit(server, AWKWARD_NAME)
    with page.expect_file_chooser() as opened:
        page.get_by_label("Drop an image").press("Space")
    opened.value.set_files(picture)
    expect(page.locator("#try tbody td").first).to_have_text(MARKUP)
    expect(page.locator("#try")).to_contain_text("Ran on cpu")
    assert run_copied_curl(page, tmp_path)["predictions"][0][0]["label"] == MARKUP
    page.get_by_label("Part").select_option(f"{AWKWARD_NAME}/predict")
    page.get_by_label("What to send").select_option("tensors")
    expect(send(page)).to_contain_text("logits FP32 [1, 3]")


def test_dropping_a_picture_and_then_something_else(server, visit, expect, errors, tmp_path):
    Image.new("RGB", (20, 20), "blue").save(tmp_path / "blue.jpg")
    page = visit(server, AWKWARD_NAME)
    expect(drop(page, (tmp_path / "blue.jpg").read_bytes()).locator("td").first).to_have_text("blue")
    expect(drop(page, b"no picture")).to_contain_text("400: ")
    forgive(errors, "status of 400")


def test_a_model_says_what_it_lacks(server, visit, expect):
    expect(visit(server, "unprepared").locator("#signature")).to_contain_text("preprocessor_config.json")
