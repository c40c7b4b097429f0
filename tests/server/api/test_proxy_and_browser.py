"""Behind a real nginx, under a path prefix, and in a real browser."""

import os
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import sync_playwright

from tests.harness.api import calibrate, fit, ok, problem
from tests.harness.programs import find_program
from tests.harness.server import Process, Server
from tests.harness.waiting import free_port, wait_for

KEY = "key-for-this-test"
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
# The service is not told of /stripped. It gets /kept with each request, and has that as CALIBRD_ROOT_PATH.
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.0;  # the default before nginx 1.29.7
        location /stripped/ {{ proxy_pass {service}/; }}
        location /kept {{ proxy_pass {service}; }}
    }}
}}
"""


@contextmanager
def nginx(folder, service):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, service=service.url))
    command = [find_program("nginx", "/usr/sbin"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    address = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{address}/stripped/healthz", trust_env=False).is_success

    with Process(command, os.environ):
        wait_for(answers)
        yield address


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('keys')}/calibrd.db"
    with Server(url, "--no-jobs", api_keys=f"admin:{KEY}") as server:
        server.client.headers["authorization"] = f"Bearer {KEY}"
        for _ in range(3):
            fit(server.client, "fraud", method="identity")
        yield server


@pytest.fixture(scope="module")
def proxy(service, tmp_path_factory):
    with nginx(tmp_path_factory.mktemp("nginx"), service) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=OFFLINE.split())


def test_without_keys_a_bare_proxy_lets_no_visitor_in(sqlite_server, tmp_path, name):
    fit(sqlite_server.client, name, method="identity")
    with (
        nginx(tmp_path, sqlite_server) as address,
        httpx.Client(base_url=f"{address}/stripped", trust_env=False) as visitor,
    ):
        assert "CALIBRD_API_KEYS" in problem(visitor.delete(f"/calibrators/{name}"), 403)["detail"]
        problem(visitor.post("/calibrate", json={"name": name, "scores": [0.5]}), 403)
    calibrate(sqlite_server.client, name, [0.5])


def check_links_and_redirects(root):
    with httpx.Client(headers={"authorization": f"Bearer {KEY}"}, trust_env=False, follow_redirects=True) as client:
        numbers, address = [], f"{root}/calibrators/fraud/versions/?limit=1"
        while address:
            response = client.get(address)
            assert str(response.url).startswith(f"{root}/calibrators/fraud/versions?")
            numbers += [version["version"] for version in ok(response)]
            address = "next" in response.links and response.url.join(response.links["next"]["url"])
        assert numbers == [1, 2, 3]
        assert ok(client.post(f"{root}/calibrate/", json={"name": "fraud", "scores": [0.5]}))["probabilities"] == [0.5]


def test_links_and_redirects_hold_under_a_prefix_that_the_service_does_not_know(service, proxy):
    check_links_and_redirects(service.url)
    check_links_and_redirects(f"{proxy}/stripped")


def test_a_prefix_that_is_set_may_be_kept_or_stripped(service, running, tmp_path):
    told = running(Server(service.database_url, "--no-jobs", api_keys=f"admin:{KEY}", root_path="/kept/"))
    with nginx(tmp_path, told) as address:
        check_links_and_redirects(f"{address}/kept")
        check_links_and_redirects(f"{address}/stripped")
    assert told.client.get("/kept", auth=("", KEY)).headers["location"] == "/kept/"
    assert ok(told.client.get("/kept/openapi.json", auth=("", KEY)))["servers"] == [{"url": "/kept"}]


def test_a_browser_signs_in_with_the_key_as_its_password(browser, service):
    # In the address, the key reaches Chromium's own handling of the challenge, as one typed into its dialog does.
    page = browser.new_context().new_page()
    assert page.goto(service.url.replace("//", f"//anyone:{KEY}@")).status == 200
    assert page.get_by_role("link", name="fraud").count()


def test_a_browser_without_the_key_is_told_what_to_do(browser, service):
    page = browser.new_context(http_credentials={"username": "anyone", "password": "wrong"}).new_page()
    assert page.goto(service.url).status == 401
    assert "give the key as the password" in page.inner_text("body")


def test_the_api_page_works_offline_and_under_a_prefix(browser, proxy):
    page, addresses, complaints = browser.new_context().new_page(), [], []
    page.on("request", lambda request: addresses.append(httpx.URL(request.url).copy_with(userinfo=b"")))
    page.on("pageerror", complaints.append)
    page.goto(f"{proxy}/stripped/docs".replace("//", f"//anyone:{KEY}@", 1))
    page.locator('[data-path="/calibrators"]').click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(lambda response: "/calibrators" in response.url) as asked:
        page.get_by_role("button", name="Execute").click()
    assert asked.value.json()[0]["name"] == "fraud"
    assert all(str(address).startswith((f"{proxy}/stripped/", "data:")) for address in addresses)
    assert not complaints
