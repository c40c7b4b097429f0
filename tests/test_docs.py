"""The manual's examples run, and its links lead somewhere.

A page's `python` and `sh` blocks run in order, against one service, in a folder that holds `examples/`. A `console`
block installs something or needs a service of its own, so only its `calibrd` commands are checked, by the parser.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from calibrd.cli.main import build_parser
from calibrd.server.settings import Settings
from tests.harness.programs import find_program
from tests.harness.server import ROOT, Server, environment

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL]


def title(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('manual')}/calibrd.db") as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=title)
def test_the_examples_run(page, service, tmp_path, monkeypatch):
    find_program("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBRD_URL", service.url)
    monkeypatch.delenv("CALIBRD_KEY", raising=False)
    env = environment(url=service.url) | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    names = {}
    for language, code in blocks(page, "python", "sh"):
        if language == "python":
            exec(compile(code, title(page), "exec"), names)
        else:
            script = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{service.port}", code)
            result = subprocess.run(["sh", "-e", "-c", script], env=env, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr
            print(result.stdout)
    if "client" in names:
        names["client"].close()


def test_the_commands_that_are_not_run_parse():
    text = "".join(code for page in PAGES for _, code in blocks(page, "console"))
    commands = re.findall(r"^calibrd (.*)", text.replace("scripts/run", "calibrd serve "), re.MULTILINE)
    assert commands
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_links_lead_somewhere(page):
    for linked, anchor in links(page):
        assert linked.exists(), linked
        assert not anchor or anchor in anchors(linked), (linked, anchor)


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {linked for linked, _ in links(README)} == set()


def test_every_setting_is_described():
    settings = (ROOT / "docs/reference/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in settings] == []
