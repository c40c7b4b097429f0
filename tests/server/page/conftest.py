import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.harness.programs import find_program
from tests.harness.server import environment

OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PHONE = 320
OVERLAPPING_LABELS = """[...document.querySelectorAll('.plot')].flatMap(plot => {
    const labels = [...plot.querySelectorAll('text, .x-title, .y-title')].map(label => {
        const range = document.createRange();
        range.selectNodeContents(label);
        return [label.textContent, (label.getBBox ? label : range).getBoundingClientRect()];
    }).filter(([, box]) => box.width);
    return labels.flatMap(([text, a], place) => labels.slice(0, place)
        .filter(([, b]) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
        .map(([other]) => [text, other]));
})"""


# Not for the session: while Playwright runs, its event loop is in the way of other tests' own.
@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())


@pytest.fixture
def visit(browser):
    """Opens a page on a phone without JavaScript, and checks what must hold for every page."""
    contexts, complaints = [], []

    def open_page(server, query="", *, status=200, **options):
        contexts.append(
            browser.new_context(**{"viewport": {"width": PHONE, "height": 740}, "java_script_enabled": False} | options)
        )
        page, requests = contexts[-1].new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: status == 200 and complaints.append(message.text))
        assert page.goto(f"{server.url}/{query}").status == status, server.log
        assert {url for url in requests if not url.startswith("data:")} == {page.url}
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert page.evaluate(OVERLAPPING_LABELS) == []
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not complaints  # such as a style that the policy refuses, or a path that cannot be drawn


@pytest.fixture
def run_hint(tmp_path):
    """Gives a shell the text of a hint as it stands, in a folder that holds the given files."""

    def run(hint, files=None, **settings):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = environment(**settings) | {"PATH": path, "no_proxy": "*"}
        done = subprocess.run(hint.inner_text(), shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run
