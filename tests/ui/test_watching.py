"""What the page shows, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.servers import Server, tensor
from tests.ui import models
from tests.ui.pages import forgive

pytestmark = pytest.mark.full


def test_each_model_shows_its_state_signature_and_verdict(server, visit, expect):
    page = visit(server)
    expect(page.get_by_role("heading", level=2)).to_have_text(models.AWKWARD_NAME)
    assert page.locator("#columns img").count() == 0
    for link, panel, text in [
        ("broken ", "#heading", "model.onnx can't be served"),
        ("sum0", "#signature", "requests run alone"),
        ("versioned v1", "#signature", "INT64"),
        ("versioned v2", "#signature", "FP32"),
        ("chain", "#signature ol", "echo"),
        ("echo", "#signature", "[rows, width]"),
    ]:
        page.locator("#models").get_by_role("link", name=link).click()
        expect(page.locator(panel)).to_contain_text(text)


def test_a_fallback_shows_whichever_model_is_chosen(server, visit, expect):
    page = visit(server, "echo")
    expect(page).to_have_title("⚠ Fallback (1) · Batchline")
    expect(page.get_by_role("alert")).to_contain_text("fallen runs on the CPU, not on vitisai")
    page.get_by_role("alert").get_by_role("link").click()
    expect(page.locator("#placement")).to_contain_text("The CPU has taken over from vitisai")


def test_an_emulated_device_and_the_nodes_that_it_left(tmp_path, visit, expect):
    pytest.importorskip("onnxruntime_qnn")
    folder = models.add(tmp_path, "patches", models.patches())
    with closing(Server(folder, "--device", "qnn", "--live-profiling")) as server:
        page = visit(server)
        expect(page.locator("#models")).to_contain_text("qnn (emulated)")
        expect(page).to_have_title("Batchline")
        placement = page.locator("#placement")
        expect(placement).to_contain_text("4 on the CPU")
        expect(placement.get_by_role("row", name="activation")).to_contain_text("not supported")
        expect(placement.get_by_role("row", name="shuffle")).to_contain_text("rank 6")
        page.get_by_role("button", name="Profile").click()
        expect(page.locator("#profile").get_by_role("row", name="conv2")).to_contain_text("qnn")
        expect(page.locator("#profile").get_by_role("row", name="activation")).to_contain_text("cpu")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto("about:blank")


def test_loading_then_traffic(tmp_path, visit, expect):
    loading, closed, model = (tmp_path / name for name in ("loading", "closed", "gated.gated"))
    for file in (loading, closed, model):
        file.touch()
    with closing(Server(model, until="listening on")) as server, ThreadPoolExecutor(3) as pool:
        page = visit(server)
        expect(page.locator("#heading")).to_contain_text("loading")
        loading.unlink()
        traffic = page.locator("#traffic")
        expect(traffic).to_contain_text("peak 0")
        expect(page.locator("#profile")).to_contain_text("--live-profiling")
        try:
            for width in (1, 2, 3):
                pool.submit(server.infer, "gated", tensor([[0.0] * width] * 4))
            expect(traffic).to_contain_text(re.compile("peak [12]"))
        finally:
            closed.unlink()
        expect(traffic).to_contain_text("mean 4 rows")
        expect(traffic).to_contain_text(re.compile(r"p50 [\d.]+ m?s · p99"))
        expect(traffic.locator("rect", has_text="≤4: 3")).to_be_visible()
        expect(traffic.get_by_role("img", name="Latency").locator("path").first).to_have_attribute(
            "d", re.compile("^M")
        )
        traffic.get_by_role("img", name="Queue depth").hover()
        expect(traffic.locator(".legend").last).to_have_text(re.compile(r"waiting\d"))
        expect(traffic.locator("strong").first).to_have_text(re.compile(r"[1-9].* requests/s"))
        page.goto("about:blank")


def test_percentiles_interpolate_within_a_bucket(server, visit):
    found = visit(server).evaluate("""async () => {
        const { percentile } = await import("./ui/static/history.js");
        const of = (cumulative) => [0.25, 0.75, 1].map((share) => percentile(share, cumulative, [1, 3]));
        return [of([4, 8, 8]), of([0, 0, 5]), of([0, 0, 0])];
    }""")
    assert found == [[0.5, 2, 3], [3, 3, 3], [None] * 3]


def test_a_chart_has_round_ticks_and_keeps_its_gaps(server, visit):
    ticks, outline = visit(server).evaluate("""async () => {
        const { outline, ticks } = await import("./ui/static/chart.js");
        return [[2, 7, 130].map(ticks), outline([0, 1, 2, 3], [5, null, 0, 6])];
    }""")
    assert ticks == [[0, 1, 2], [0, 2, 4, 6, 8], [0, 50, 100, 150]]
    assert outline == "M0 5M2 0L3 6"


def test_a_lost_server_is_announced_until_it_is_back(server, visit, expect, errors):
    page = visit(server, "echo")
    expect(page.get_by_role("textbox")).not_to_be_empty()
    page.get_by_role("textbox").fill("half typed")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    expect(page).to_have_title(re.compile("Unreachable"))
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).not_to_contain_text("can't be reached")
    expect(page.get_by_role("textbox")).to_have_value("half typed")
    forgive(errors, "ERR_INTERNET_DISCONNECTED")


def test_a_hidden_page_stops_polling(server, visit, expect):
    page = visit(server, "echo")
    expect(page.locator("#traffic")).to_be_visible()
    page.clock.install()
    page.evaluate(
        "() => { const real = fetch; window.calls = 0; fetch = (...all) => (calls++, real(...all)) }"
    )
    set_hidden = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        calls = 0;
        document.dispatchEvent(new Event("visibilitychange"));
        return calls;
    }"""
    page.evaluate(set_hidden, True)
    page.clock.run_for(10_000)
    assert page.evaluate("calls") == 0
    assert page.evaluate(set_hidden, False) == 1


def test_both_themes_fit_a_phone(server, visit, expect):
    page = visit(server, models.AWKWARD_NAME)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".curl")).to_be_visible()
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert len(backgrounds) == 2
