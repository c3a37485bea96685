"""Sending tensors from the page and from `/docs`, in Chromium."""

import json

import pytest

from tests.servers import tensor
from tests.ui.models import AWKWARD_NAME, MARKUP
from tests.ui.pages import forgive, run_copied_curl, send

pytestmark = pytest.mark.full


@pytest.fixture
def editing(server, visit, expect):
    def open_with(model, *inputs, **choice):
        page = visit(server, model, **choice)
        expect(page.get_by_role("textbox")).not_to_be_empty()
        page.get_by_role("textbox").fill(json.dumps({"inputs": inputs}, indent=1, ensure_ascii=False))
        return page

    return open_with


def test_by_keyboard_alone(server, visit, expect):
    page = visit(server)

    def tab_to(target):
        expect(target).to_be_enabled()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail("Tab never reached it")

    tab_to(page.get_by_role("link", name="echo"))
    expect(page.get_by_role("heading", level=2)).to_have_text("echo")
    tab_to(page.get_by_role("button", name="Send"))
    expect(page.locator("#try .result")).to_contain_text("y2 FP32 [1, 8]2, 2, 2")
    tab_to(page.get_by_role("button", name="Profile"))
    expect(page.locator("#profile table")).to_contain_text("Add")


@pytest.mark.parametrize("repeats", [1, 3000])
def test_the_curl_line_survives_a_shell(editing, expect, tmp_path, repeats):
    text = f'{MARKUP} it\'s "$HOME" `id` \\n %s !! \n é' * repeats
    page = editing(AWKWARD_NAME, tensor([[text]], datatype="BYTES"))
    expect(send(page)).to_contain_text(f"{MARKUP} it's")
    reply = run_copied_curl(page, tmp_path)
    assert (reply["model_name"], reply["outputs"][0]["data"]) == (AWKWARD_NAME, [text])


def test_the_chosen_version_answers_with_every_digit(editing, expect):
    result = send(editing("versioned", tensor([[2**63 - 1]], datatype="INT64"), version="1"))
    expect(result).to_contain_text(str(2**63 - 1))
    expect(result).to_contain_text("Ran on cpu")


def test_an_error_is_shown_as_text(editing, expect, errors):
    expect(send(editing("echo", tensor([[1.0]], name=MARKUP)))).to_contain_text(
        f"400: unknown input '{MARKUP}'"
    )
    forgive(errors, "status of 400")


def test_a_large_sample_waits_to_be_asked_for(server, visit, tmp_path):
    page = visit(server, "large")
    page.get_by_role("button", name="Load the sample").click()
    assert run_copied_curl(page, tmp_path)["outputs"][0]["shape"] == [1, 30_000]
    assert len(page.locator(".curl").inner_text()) < 300


def test_both_pages_work_behind_a_prefix(server, visit, expect):
    page = visit(server)
    page.goto("about:blank")
    outside = []

    def proxy(route):
        if "/team/a/" in route.request.url:
            route.continue_(url=route.request.url.replace("/team/a/", "/"))
        else:
            outside.append(route.request.url)
            route.abort()

    page.route("**/*", proxy)
    visit(server, "echo", "/team/a/ui")
    expect(send(page)).to_contain_text("Ran on cpu")
    expect(page.locator(".curl")).to_contain_text("/team/a/v2/models/echo")
    page.get_by_role("link", name="API").click()
    page.get_by_text("/v2/health/live").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"live": true')
    assert outside == []
