"""The direct path must be invisible: the same answers as plain HTTP, in the same order."""

import json
import re
import socket
import time

import pytest

from tests.harness.api import calibrate, fit


def request(body, headers="", version="1.1"):
    text = json.dumps(body)
    head = f"POST /calibrate HTTP/{version}\r\nHost: localhost\r\n{headers}Content-Length: {len(text)}"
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
