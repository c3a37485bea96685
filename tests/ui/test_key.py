from contextlib import closing

import pytest

from tests import graphs
from tests.servers import Server

pytestmark = pytest.mark.full


def test_the_page_asks_for_the_key(visit, expect, errors, tmp_path):
    with closing(Server(graphs.save(tmp_path, graphs.ECHO), "--api-key", "s3cret")) as server:
        page = visit(server)
        for message, key in (("needs a key", "wrong"), ("not valid", "s3cret")):
            expect(page.get_by_role("dialog")).to_contain_text(message)
            page.keyboard.type(f"{key}\n")
        expect(page.locator("pre.curl")).to_contain_text("Bearer $BATCHLINE_API_KEY")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#try")).to_contain_text("y2")
        assert "s3cret" not in page.content() + page.url
        page.close()
    errors[:] = [error for error in errors if "401" not in error]


def test_the_api_reference_asks_for_the_key_and_sends_it(visit, expect, errors, tmp_path):
    with closing(Server(graphs.save(tmp_path, graphs.ECHO), "--api-key", "s3cret")) as server:
        page = visit(server, path="/docs")
        for message, key in (("needs a key", "wrong"), ("not valid", "s3cret")):
            expect(page.get_by_role("dialog")).to_contain_text(message)
            page.keyboard.type(f"{key}\n")
        page.get_by_text("Server Metadata").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("extensions")
        assert "s3cret" not in page.content() + page.url
        page.close()
    errors[:] = [error for error in errors if "401" not in error]
