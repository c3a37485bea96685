"""What a user does on the page."""

import json
import subprocess


def send(page):
    page.get_by_role("button", name="Send").click()
    return page.locator("#try .result")


def run_copied_curl(page, folder):
    page.get_by_role("button", name="Copy curl").click()
    page.get_by_text("Copied").wait_for()
    line = page.evaluate("navigator.clipboard.readText()")
    ran = subprocess.run(["sh"], input=line.encode(), cwd=folder, capture_output=True, check=True, timeout=60)
    return json.loads(ran.stdout)


def forgive(errors, cause):
    """The browser logs each request that fails, whatever the page makes of it."""
    errors[:] = [error for error in errors if cause not in error]
