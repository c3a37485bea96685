"""Sending texts from the page, in Chromium."""

import json
from contextlib import closing

import pytest

from tests.servers import Server
from tests.ui.models import MARKUP, add
from tests.ui.pages import run_copied_curl, send

pytestmark = pytest.mark.full

COUNTING = """counting (int64[rows, length] input_ids) => (float[rows, 2] logits)
    <float[3, 2] votes = {0, 0, 1, 0, 0, 1}, int64[1] words = {1}> {
    each = Gather(votes, input_ids)
    logits = ReduceSum<keepdims = 0>(each, words)
}"""
TOKENIZER = {
    "version": "1.0",
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "bad": 2}, "unk_token": "?"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("texts")
    for gives in ("labels", "embedding"):
        folder = add(repository, gives, COUNTING, f'[text]\nmax_tokens = 64\ngives = "{gives}"')
        (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        (folder / "labels.txt").write_text(f"{MARKUP}\nbad\n")
    with closing(Server(repository)) as server:
        yield server


def test_a_sentence_and_then_a_pair(server, visit, expect, tmp_path):
    page = visit(server, "labels")
    text = page.get_by_label("Text", exact=True)
    text.fill('@it\'s "$HOME" `id` \\ \n é good')
    text.press("Control+Enter")
    best = page.locator("#try tbody td").first
    expect(best).to_have_text(MARKUP)
    assert run_copied_curl(page, tmp_path)["predictions"][0][0]["label"] == MARKUP
    page.get_by_label("Second text").fill("bad bad")
    send(page)
    expect(best).to_have_text("bad")


def test_an_embedding(server, visit, expect):
    page = visit(server, "embedding")
    page.get_by_label("Text", exact=True).fill("good bad good")
    expect(send(page)).to_contain_text("2, 1")
