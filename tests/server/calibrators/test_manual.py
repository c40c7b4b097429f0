import re

from calibrd.server.api.application import ROUTES
from calibrd.server.api.policy import policy_of
from tests.harness.server import ROOT


def test_the_api_page_lists_every_route_with_its_role():
    listed = {
        (method, path.replace("…", "/calibrators/{name}"), role.replace("none", "anyone"))
        for routes, role in re.findall(
            r"^\| (`[A-Z]+ .*?) \| (\w+) \|", (ROOT / "docs/reference/api.md").read_text(), re.MULTILINE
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
