"""The short cut gives the same answers as plain HTTP, in the same order, and ordinary clients are understood."""

import gzip
import io
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pyarrow as pa
import pytest

from calibrd.formats.media import ARROW
from tests.harness.api import calibrate, fit, ok, problem
from tests.harness.programs import find_program
from tests.harness.server import Server
from tests.harness.waiting import wait_for


def request(body, headers=""):
    text = json.dumps(body)
    head = f"POST /calibrate HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def read_to_the_end(connection):
    return b"".join(iter(lambda: connection.recv(2**16), b"")).decode()


@pytest.fixture
def connection(sqlite_server, name):
    fit(sqlite_server.client, name, method="identity")
    with socket.create_connection(("127.0.0.1", sqlite_server.port), timeout=60) as opened:
        yield opened


def test_pipelined_requests_are_answered_in_order(connection, name):
    bodies = [{"scores": [0.1]}, {"scores": [0.2], "ids": ["a"]}, {"scores": [0.3]}, {"scores": [4.5]}]
    last = request({"name": name, "scores": [0.5]}, "Connection: close\r\n")
    connection.sendall(b"".join(request({"name": name} | body) for body in bodies) + last)
    answers = read_to_the_end(connection)
    assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200", "200", "200", "422", "200"]
    assert re.findall(r'"probabilities":\[(.*?)\]', answers) == ["0.1", "0.2", "0.3", "0.5"]


@pytest.mark.parametrize("pause", [0, 0.002])
def test_a_request_behind_a_logged_one_changes_nothing_in_its_answer(connection, name, pause):
    for follower in (b"HEAD /healthz HTTP/1.1\r\n\r\n", b"GET /healthz HTTP/1.0\r\n\r\n"):
        connection.sendall(request({"name": name, "scores": [0.25], "ids": ["a"]}) + follower[:2])
        time.sleep(pause)
        connection.sendall(follower[2:])
    answers = read_to_the_end(connection)
    assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200"] * 4
    assert re.findall(r'"probabilities":\[(.*?)\]|"status"', answers) == ["0.25", "0.25", ""]


@pytest.mark.parametrize("pause", [0.05, 1.3])
def test_a_body_may_come_in_pieces(connection, name, pause):
    whole = request({"name": name, "scores": [0.25]})
    connection.sendall(whole[:-9])
    time.sleep(pause)
    connection.sendall(whole[-9:] + request({"name": name, "scores": [0.75]}, "Connection: close\r\n"))
    assert re.findall(r'"probabilities":\[(.*?)\]', read_to_the_end(connection)) == ["0.25", "0.75"]


def test_a_client_that_waits_for_leave_to_send_gets_it(connection, name):
    connection.sendall(request({"name": name, "scores": [0.25]}, "Expect: 100-continue\r\n").partition(b"{")[0])
    assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_both_paths_give_the_same_answer(sqlite_client, name):
    fit(sqlite_client, name)
    body = {"name": name, "scores": [0.1, 0.9], "ids": ["a", "b"], "log": False}
    chunked = sqlite_client.post("/calibrate", content=iter([json.dumps(body).encode()]))
    assert chunked.json() == calibrate(sqlite_client, **body)


@pytest.fixture(scope="module")
def under_uvicorn(tmp_path_factory):
    """Starts `uvicorn calibrd.server:app`. It puts a `server` header on every answer that passes through ASGI."""
    with ExitStack() as stack:

        def start(*arguments):
            url = f"sqlite:///{tmp_path_factory.mktemp('uvicorn')}/calibrd.db"
            command = (sys.executable, "-m", "uvicorn", "calibrd.server:app")
            server = stack.enter_context(
                Server(url, *arguments, "--timeout-keep-alive", "60", command=command, body_timeout_seconds=1)
            )
            fit(server.client, "a", method="identity")
            return server

        yield start


@pytest.fixture(scope="module")
def direct(under_uvicorn):
    return under_uvicorn("--http", "calibrd.server.api.protocol:DirectProtocol")


def test_small_requests_take_the_short_cut_and_no_others_do(direct):
    def skips_asgi(path="/calibrate", **request):
        response = direct.client.post(path, **request)
        assert response.status_code == 200
        return "server" not in response.headers

    body = {"name": "a", "scores": [0.5]}
    table = io.BytesIO()
    with pa.ipc.new_stream(table, pa.schema({"score": pa.float64()})) as writer:
        writer.write(pa.table({"score": [0.5] * 10_000}))
    assert skips_asgi(json=body)
    assert skips_asgi(json=body | {"version": 1, "ids": ["x"], "log": False})
    assert skips_asgi(content=gzip.compress(json.dumps(body).encode()), headers={"content-encoding": "gzip"})
    assert skips_asgi("/calibrate?name=a", content=table.getvalue(), headers={"content-type": ARROW, "accept": ARROW})
    # One that waits a second for the disk goes on through ASGI, so a busy machine may need several tries.
    wait_for(lambda: skips_asgi(json=body | {"ids": ["x"]}))
    wait_for(lambda: skips_asgi("/calibrators/a/labels", json={"ids": ["x"], "labels": [1]}))
    assert not skips_asgi("/calibrators/a/labels?positive_label=1", json={"ids": ["x"], "labels": [1]})
    assert not skips_asgi(json=body | {"scores": [0.5] * 100_000})


def curl_offering_http2(server, path, body, *options):
    command = [find_program("curl"), "--http2", "--noproxy", "*", "-sS", *options, "-d", "@-", server.url + path]
    return json.loads(
        subprocess.run(command, input=json.dumps(body), capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.parametrize("options", [(), ("-H", "Transfer-Encoding: chunked")], ids=["length", "chunked"])
def test_a_request_that_offers_http2_keeps_its_body(sqlite_server, name, options):
    for _ in range(2):
        fit(sqlite_server.client, name, method="identity")
    for scores in ([0.25], [0.25] * 300_000):
        answer = curl_offering_http2(sqlite_server, "/calibrate", {"name": name, "scores": scores}, *options)
        assert answer["probabilities"] == scores
    refusal = curl_offering_http2(sqlite_server, f"/calibrators/{name}/rollback", {"from_version": 99}, *options)
    assert refusal["status"] == 409
    assert calibrate(sqlite_server.client, name, [0.5])["version"] == 2


def test_offers_of_http2_may_be_pipelined_and_split_anywhere(connection, name):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    stream = b"".join(request({"name": name, "scores": [score]}, offer) for score in (0.1, 0.2, 0.3))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(stream), 7):
        connection.sendall(stream[start : start + 7])
        time.sleep(0.001)
    connection.sendall(stream + request({"name": name, "scores": [0.4]}, "Connection: close\r\n"))
    answers = re.findall(r'"probabilities":\[(.*?)\]', read_to_the_end(connection))
    assert answers == ["0.1", "0.2", "0.3", "0.1", "0.2", "0.3", "0.4"]


def test_plain_uvicorn_refuses_a_request_whose_body_it_has_lost(under_uvicorn):
    server = under_uvicorn()
    fit(server.client, "a", method="identity")
    for options in ((), ("-H", "Transfer-Encoding: chunked")):
        refusal = curl_offering_http2(server, "/calibrators/a/rollback", {"from_version": 99}, *options)
        assert refusal["code"] == "body_lost"
    assert calibrate(server.client, "a", [0.5])["version"] == 2


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"POST /calibrate HTTP/1.1\r\nHost: localhost\r\nX-Long: ",
        b"POST /calibrate HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: ",
    ],
    ids=["target", "header", "trailer"],
)
def test_a_head_that_never_ends_is_cut_off(sqlite_server, start):
    with socket.create_connection(("127.0.0.1", sqlite_server.port), timeout=60) as connection:
        connection.sendall(start)
        with pytest.raises(ConnectionError):
            connection.sendall(b"x" * 2**26)


def test_a_head_has_a_limit_of_64_kib_on_both_paths(sqlite_client, name):
    fit(sqlite_client, name, method="identity")
    body = {"name": name, "scores": [0.5] * 20_000}
    ok(sqlite_client.post("/calibrate", json=body, headers={"x-long": "x" * 60_000}))
    for method, path in (("POST", "/calibrate"), ("GET", "/healthz")):
        problem(sqlite_client.request(method, path, content="{}", headers={"x-long": "x" * 70_000}), 431)


def test_a_connection_that_brings_no_whole_head_in_time_is_closed(direct):
    starts = [b"", b"\r\n", b"GET /healthz HTTP/1.1\r\nHost: loc"]
    connections = [socket.create_connection(("127.0.0.1", direct.port), timeout=60) for _ in starts]
    for connection, start in zip(connections, starts, strict=True):
        connection.sendall(start)
    for connection, answer in zip(connections, ["", "", "HTTP/1.1 408"], strict=True):
        with connection:
            assert read_to_the_end(connection)[:12] == answer


def test_a_quiet_connection_outlasts_the_time_limit_for_heads(direct):
    with socket.create_connection(("127.0.0.1", direct.port), timeout=60) as connection:
        connection.sendall(request({"name": "a", "scores": [0.1]}))
        time.sleep(3)
        connection.sendall(request({"name": "a", "scores": [0.2]}, "Connection: close\r\n"))
        assert re.findall(r"HTTP/1.1 (\d+)", read_to_the_end(connection)) == ["200", "200"]


def test_what_is_not_http_gets_a_problem_document(connection):
    connection.sendall(b"\x16\x03\x01 hello")
    assert json.loads(read_to_the_end(connection).partition("\r\n\r\n")[2])["code"] == "bad_request"


def test_a_trailer_is_no_part_of_the_next_request(connection, name):
    body = json.dumps({"name": name, "scores": [0.1]}).encode()
    head = b"POST /calibrate HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked = head + b"%x\r\n%b\r\n0\r\nVia: a proxy\r\n\r\n" % (len(body), body)
    connection.sendall(chunked + request({"name": name, "scores": [0.2]}, "Connection: close\r\n"))
    assert re.findall(r"HTTP/1.1 (\d+)", read_to_the_end(connection)) == ["200", "200"]
