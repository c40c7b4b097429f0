import socket
import time

import pytest

from tests.harness.api import binary_rows, calibrate, fit, ok, problem
from tests.harness.server import Server
from tests.harness.waiting import wait_for

MEBIBYTE = 2**20


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    limits = {"max_body_bytes": 2 * MEBIBYTE, "max_buffered_bytes": 2 * MEBIBYTE, "body_timeout_seconds": 3}
    limits |= {"max_score_values": 1000, "max_classes": 4, "max_groups": 3, "max_bins": 20, "max_id_length": 8}
    with Server(f"sqlite:///{tmp_path_factory.mktemp('limits')}/calibrd.db", "--no-jobs", **limits) as server:
        fit(server.client, "small", method="platt")
        yield server


def begin_upload(server, promised, sent):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(
        b"POST /calibrate HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % promised + b" " * sent
    )
    return connection


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "field"),
    [
        ("GET", "/nowhere", "", 404, None),
        ("GET", "/calibrate", "", 405, None),
        ("GET", "/calibrators/absent", "", 404, "name"),
        ("GET", "/calibrators/-bad", "", 422, "name"),
        ("GET", "/calibrators?limt=1", "", 422, "limt"),
        ("GET", "/calibrators/x/versions/99999999999999999999", "", 422, "number"),
        ("GET", "/calibrators/x/predictions?id=%00", "", 422, "id"),
        ("POST", "/calibrate", "", 422, None),
        ("POST", "/calibrators/x/promote", "{", 422, None),
        ("POST", "/calibrators/x/promote", b"\xff\xfe\xfd", 422, None),
        ("POST", "/calibrators/x/promote", '{"version": NaN}', 422, "version"),
        ("POST", "/calibrators/x/promote", '{"version": true}', 422, "version"),
        ("POST", "/calibrators/x/promote", '{"version": 1, "force": 1}', 422, "force"),
        ("POST", "/calibrators/x/promote", '{"version": 1, "\\ud800": 1}', 422, None),
        ("POST", "/calibrators/x/promote", "[" * 50_000, 422, None),
        ("POST", "/calibrators/x/promote", " " * 100_000, 413, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_every_refusal_is_a_problem_document(sqlite_client, method, path, content, status, field):
    assert problem(sqlite_client.request(method, path, content=content), status).get("field") == field


@pytest.mark.parametrize(
    ("path", "allowed"), [("/calibrate", "POST"), ("/calibrators/x", "DELETE, GET, HEAD, PATCH"), ("/", "GET, HEAD")]
)
def test_a_405_lists_every_method_of_the_path(sqlite_client, path, allowed):
    response = sqlite_client.put(path)
    assert (response.status_code, response.headers["allow"]) == (405, allowed)


def test_head_takes_the_parameters_of_get(sqlite_client):
    assert sqlite_client.head("/calibrators?limit=1").status_code == 200


def test_a_browser_gets_a_page_in_which_its_text_stays_text(sqlite_client):
    response = sqlite_client.get("/calibrators?<script>=1", headers={"accept": "text/html,*/*;q=0.8"})
    assert (response.status_code, response.headers["content-type"]) == (422, "text/html; charset=utf-8")
    assert "&lt;script&gt;" in response.text
    assert "<script>" not in response.text
    problem(sqlite_client.get("/nowhere", headers={"accept": "text/html, image/gif, image/jpeg, */*; q=.2"}), 404)


def test_an_unknown_format_is_415(sqlite_client):
    problem(sqlite_client.post("/calibrate", content="<a/>", headers={"content-type": "application/xml"}), 415)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/calibrate", {"name": "small", "scores": [0.5] * 1001}),
        ("/calibrate", {"name": "small", "scores": [0.5], "ids": ["123456789"]}),
        ("/calibrators/new/fit", {"scores": [[0.2] * 5] * 2, "labels": [0, 1]}),
        ("/calibrators/new/fit", binary_rows(4) | {"groups": {"user": list("abcd")}}),
        ("/evaluate", {"probabilities": [0.5], "labels": [1], "bins": 21}),
    ],
)
def test_each_limit_is_a_setting(limited, path, body):
    problem(limited.client.post(path, json=body), 413)


@pytest.mark.parametrize("path", ["/calibrate", "/calibrators/new/fit"])
def test_the_body_limit_holds_with_or_without_a_length(limited, path):
    problem(limited.client.post(path, content=b" " * (2 * MEBIBYTE + 1)), 413)
    problem(limited.client.post(path, content=iter([b" " * MEBIBYTE] * 3)), 413)


def test_large_bodies_beyond_the_budget_get_503_until_a_client_vanishes(limited):
    def post_large():
        return limited.client.post("/calibrate", content=b'{"name": "small", "scores": [0.5]}' + b" " * MEBIBYTE)

    def refused_beside_a_stalled_upload():  # tried again if the two race, as either may then be the one refused
        with begin_upload(limited, 2 * MEBIBYTE, 3 * MEBIBYTE // 2):
            calibrate(limited.client, "small", [0.5])
            time.sleep(0.3)
            return (response := post_large()).status_code == 503 and response

    assert wait_for(refused_beside_a_stalled_upload).headers["retry-after"] == "1"
    wait_for(lambda: post_large().status_code == 200)


def test_a_body_that_stops_coming_is_given_up_on(limited):
    with begin_upload(limited, 1000, 10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert "Traceback" not in limited.log


def test_the_openapi_document_describes_every_operation(sqlite_client):
    for path, operations in ok(sqlite_client.get("/openapi.json"))["paths"].items():
        for operation in operations.values():
            assert operation["description"], path
            assert "application/problem+json" in operation["responses"]["422"]["content"], path
