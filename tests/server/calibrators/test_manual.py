import re
import subprocess

from calibrd.server.api.application import ROUTES
from calibrd.server.api.policy import policy_of
from tests.harness.api import ok
from tests.harness.programs import find_program
from tests.harness.server import ROOT, Server


def test_the_api_page_lists_every_route_with_its_role():
    listed = {
        (method, path.replace("…", "/calibrators/{name}"), role.replace("none", "anyone"))
        for routes, role in re.findall(
            r"^\| (`[A-Z]+ .*?) \| (\w+) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE
        )
        for method, path in re.findall(r"`(\w+) (\S+)`", routes)
    }
    real = {
        (method, route.path_format, policy_of(route).role)
        for route in ROUTES
        for method in route.methods
        if route.include_in_schema or route.path == "/"
    }
    assert listed == real


def test_the_examples_of_models_and_events_run(running, sqlite_url):
    find_program("curl")
    server = running(Server(sqlite_url, "--no-jobs"))
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("models.md", "events.md"))
    script = "".join(re.findall(r"^```sh\n(.*?)^```", pages, re.DOTALL | re.MULTILINE))
    script = script.replace("localhost:8000", f"localhost:{server.port}")
    result = subprocess.run(["sh", "-e", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [row["model"] for row in ok(server.client.get("/calibrators/fraud/models"))] == ["week-2"]
