import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from calibrd.server.settings import Settings
from tests.harness.api import ok
from tests.harness.programs import find_program
from tests.harness.server import ROOT, Server, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell_blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_examples_of_the_readme_and_the_loop_run(running, sqlite_url):
    find_program("curl")
    server = running(Server(sqlite_url))
    _starting, *examples = shell_blocks("README.md")
    script = "".join(examples + shell_blocks("docs/loop.md"))
    script = script.replace("localhost:8000", f"localhost:{server.port}").replace(". .venv/bin/activate", "")
    env = environment(url=server.url) | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-e", "-c", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [row["name"] for row in ok(server.client.get("/calibrators"))] == ["churn", "spam"]
    assert ok(server.client.get("/evaluate?name=churn"))["rows"] == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), (target, anchor)


def test_the_readme_lists_every_page_and_the_docs_every_setting():
    readme, settings = (ROOT / "README.md").read_text(), (ROOT / "docs/settings.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in settings] == []
