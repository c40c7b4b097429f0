import re
import subprocess

import pytest

from calibrd.errors import Forbidden
from calibrd.server.api.access import Access
from calibrd.server.api.policy import RoutePolicy
from calibrd.server.settings import Settings
from tests.harness.api import binary_rows, fit, ok, problem
from tests.harness.server import CALIBRD, Server, environment

KEYS = "admin:a-old,admin/alice@example.org:a-new,serve:s:colon,read:r"
KEY_OF = {"read": "r", "serve": "s:colon", "admin": "a-new"}
LEAST_ROLES = {
    "POST /calibrate": "serve",
    "POST /evaluate": "read",
    "POST /risk-bound": "read",
    "POST /calibrators/{name}/observations": "serve",
    "POST /calibrators/{name}/labels": "serve",
    "POST /calibrators/{name}/compare": "read",
    "GET /calibrators/{name}/versions/{number}/export": "serve",
    "GET /calibrators/{name}/rows": "admin",
    "GET /calibrators/{name}/predictions": "admin",
    "GET /calibrators/{name}/versions/{number}/blob": "admin",
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('keys')}/calibrd.db", "--no-jobs", api_keys=KEYS) as server:
        yield server.client


def test_every_route_lets_in_exactly_its_roles(guarded):
    paths = ok(guarded.get("/openapi.json", headers=bearer("r")))["paths"]
    for template in paths.keys() - {"/healthz", "/readyz"}:
        path = re.sub(r"\{\w+\}", "1", template)
        for method in map(str.upper, paths[template]):
            least = LEAST_ROLES.get(f"{method} {template}", "read" if method == "GET" else "admin")
            refused = [
                role
                for role, key in KEY_OF.items()
                if guarded.request(method, path, headers=bearer(key)).status_code == 403
            ]
            assert refused == list(KEY_OF)[: list(KEY_OF).index(least)], (method, path)
            for headers in ({}, bearer("wrong"), bearer("")):
                problem(guarded.request(method, path, headers={k: v.strip() for k, v in headers.items()}), 401)


@pytest.mark.parametrize(
    "path",
    ["/calibrators/x/predictions%0A?id=a", "/calibrators/x/versions/1/blob/", "/calibrators/x/versions/01/%62lob"],
)
def test_another_spelling_of_an_admin_route_lets_no_reader_in(guarded, path):
    assert guarded.get(path, headers=bearer("r"), follow_redirects=True).json()["code"] in (
        "forbidden",
        "unknown_route",
    )


def test_health_is_open_and_both_keys_of_a_role_work(guarded):
    assert ok(guarded.get("/healthz"))["status"] == ok(guarded.get("/readyz"))["status"] == "ok"
    for key in ("a-old", "a-new"):
        ok(guarded.post("/calibrators/rotated/fit", json=binary_rows(50), headers=bearer(key)), 201)


def test_events_name_the_key_or_else_its_role(guarded):
    for key in ("a-old", "a-new"):
        ok(guarded.post("/calibrators/named/fit", json=binary_rows(50), headers=bearer(key)), 201)
    events = ok(guarded.get("/calibrators/named/events?type=fit", headers=bearer("r")))
    assert [event["actor"] for event in events] == ["admin", "alice@example.org"]


def test_a_request_that_would_succeed_still_needs_its_role(guarded):
    ok(guarded.post("/calibrators/guarded/fit", json=binary_rows(50), headers=bearer("a-new")), 201)
    body = {"name": "guarded", "scores": [0.5]}
    statuses = [guarded.post("/calibrate", json=body, headers=bearer(key)).status_code for key in ("x", "r", "s:colon")]
    assert statuses == [401, 403, 200]


def test_browsers_sign_in_with_basic_for_reads_only(guarded):
    challenges = guarded.get("/calibrators").headers.get_list("www-authenticate")
    assert [challenge.split()[0] for challenge in challenges] == ["Basic", "Bearer"]
    ok(guarded.get("/calibrators", auth=("anyone", "s:colon")))
    problem(guarded.post("/calibrators/x/rollback", auth=("anyone", "a-new")), 401)
    problem(guarded.get("/calibrators", headers={"authorization": "Basic !not-base64"}), 401)


@pytest.mark.parametrize(
    "headers",
    [{"host": "rebound.example"}, {"host": "localhost.example:80"}]
    + [{sign: "a"} for sign in ("Forwarded", "Via", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Proto")],
)
def test_without_keys_only_local_names_are_served(sqlite_client, headers):
    for method, path in (("GET", "/calibrators"), ("POST", "/calibrate")):
        refusal = problem(sqlite_client.request(method, path, content="{}", headers=headers), 403)
        assert refusal["code"] == "loopback_only"
        assert "CALIBRD_API_KEYS" in refusal["detail"]
    for host in ("localhost:8000", "[::1]:8000", "127.0.0.1"):
        ok(sqlite_client.get("/calibrators", headers={"host": host}))


def test_without_keys_a_remote_client_is_refused():
    check = Access(Settings(api_keys={}, auth="on")).check
    with pytest.raises(Forbidden):
        check(RoutePolicy("read"), ("203.0.113.9", 1), "GET", "1.1", {b"host": b"localhost"})


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_without_keys_other_sites_cannot_write(sqlite_server, name, headers):
    client = sqlite_server.client
    fit(client, name, method="platt")
    problem(client.delete(f"/calibrators/{name}", headers=headers), 403)
    ok(
        client.delete(f"/calibrators/{name}", headers={"origin": sqlite_server.url, "sec-fetch-site": "same-origin"}),
        204,
    )


def test_auth_off_lifts_the_local_rules(running, sqlite_url):
    client = running(Server(sqlite_url, "--no-jobs", auth="off")).client
    assert ok(client.get("/calibrators", headers={"host": "calibrd.example"})) == []


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--host", "calibrd.invalid"], {}, "without keys"),
        ([], {"api_keys": "s3cret"}, "CALIBRD_API_KEYS: entry 1"),
        ([], {"api_keys": "read/a:s3cret,read/b:s3cret"}, "CALIBRD_API_KEYS: entry 2"),
        ([], {"webhook_url": "s3cret.example/hook"}, "CALIBRD_WEBHOOK_URL"),
        ([], {"max_bins": "many"}, "CALIBRD_MAX_BINS"),
        ([], {"database_url": "mysql://user:s3cret@db/calibrd"}, "sqlite or postgresql"),
    ],
)
def test_serve_refuses_to_start_in_one_line_without_secrets(sqlite_url, arguments, settings, message):
    env = environment(**{"database_url": sqlite_url} | settings)
    result = subprocess.run([*CALIBRD, "serve", *arguments], env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "s3cret" not in result.stderr
