"""Stresses a calibrd of its own, on loopback, and fails if it answers wrongly or dies."""

import argparse
import gzip
import itertools
import shlex
import socket
import tempfile
import time
import timeit
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.fleet_jobs import create_fleet
from benchmarks.speed.bodies import labelled, post, table_file
from benchmarks.speed.inputs import Shape
from benchmarks.speed.wire import Request, sender
from calibrd.formats.media import PARQUET
from calibrd.server.db.engine import Database
from tests.harness.api import binary_rows, calibrate, fit, label, observe, ok, refit, stored_report
from tests.harness.postgres import Postgres
from tests.harness.server import CALIBRD, Server

MEBIBYTE = 2**20


def send(server, request, **headers):
    with server.new_client() as client:
        headers |= {"content-type": request.content_type, "accept": request.accept}
        headers["content-length"] = str(len(request.body))
        pieces = (request.body[start : start + MEBIBYTE] for start in range(0, len(request.body), MEBIBYTE))
        return client.request(request.method, request.path, content=pieces, headers=headers, timeout=600)


def outcome(response):
    return f"{response.status_code} {response.json()['code']}" if response.is_error else str(response.status_code)


def limits(server, _arguments):
    zeros = b'{"name": "a", "scores": [' + b"0," * 50_000_000 + b"0]}"
    users = labelled(Shape(500_000).sample()) | {"groups": {"user": [str(row) for row in range(500_000)]}}
    requests = {
        "a body of 257 MiB": (Request("POST", "/calibrate", b" " * 257 * MEBIBYTE), {}),
        "gzip of 4 GiB": (
            Request("POST", "/calibrate", gzip.compress(b" " * 2**26) * 64),
            {"content-encoding": "gzip"},
        ),
        "Parquet of 60 million zeros": (
            Request("POST", "/calibrate?name=a", table_file("Parquet", {"scores": np.zeros(60_000_000)}), PARQUET),
            {},
        ),
        "50,000,001 scores": (Request("POST", "/calibrate", zeros), {}),
        "10,001 classes": (post("/calibrators/b/fit", "JSON", labelled(Shape(100, 10_001).sample())), {}),
        "500,000 groups": (post("/calibrators/b/fit", "JSON", users), {}),
        "1,001 bins": (post("/evaluate", "JSON", {"probabilities": [0.5], "labels": [1]}, bins=1001), {}),
        "an id of 257 characters": (post("/calibrate", "JSON", {"scores": [0.5], "ids": ["x" * 257]}, name="a"), {}),
    }
    for title, (request, headers) in requests.items():
        response = send(server, request, **headers)
        print(f"{title}: {outcome(response)} in {response.elapsed.total_seconds():.2f} s")
        assert response.status_code == 413


def crowd(server, _arguments):
    for rows in (200_000, 1_500_000, 10_000_000):
        columns = labelled(Shape(rows).sample())
        scores, ids = {"scores": columns["scores"]}, {"ids": np.arange(rows) + 100 * rows}
        requests = [
            post("/calibrate", "JSON", scores, name="a"),
            post("/calibrators/b/fit", "Arrow", columns),
            post("/evaluate", "Arrow", columns, name="a"),
            post("/calibrators/a/observations", "Arrow", columns),
            post("/calibrate", "Arrow", scores | ids, name="a", log="true"),
        ]
        with ThreadPoolExecutor(25) as threads:
            outcomes = Counter(threads.map(lambda request: outcome(send(server, request)), requests * 5))
        print(f"25 requests of {rows:,} rows at once: {dict(outcomes)}")
        assert {key[:3] for key in outcomes} <= {"200", "201", "503"}


def rude_clients(server, _arguments):
    request = post("/calibrate", "JSON", {"scores": Shape(1_000_000).sample().scores}, name="a")
    encoded = request.encode()
    for sent in itertools.islice(itertools.cycle([20, 200, len(encoded) // 2, len(encoded)]), 100):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(encoded[:sent])
    stalled = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(200)]
    for number, connection in enumerate(stalled):
        connection.sendall(encoded[: len(encoded) if number < 5 else 1000])  # five never read; the rest never finish
    calibrate(server.client, "a", [0.5])
    time.sleep(35)
    timed_out = sum(connection.recv(12) == b"HTTP/1.1 408" for connection in stalled[5:])
    print(f"100 clients vanished and 200 stalled: {timed_out} of 195 got 408; then {outcome(send(server, request))}")
    assert timed_out == 195
    for connection in stalled:
        connection.close()


def neighbours(server, _arguments):
    fit(server.client, "b")
    observe(server.client, "a", binary_rows(100_000))
    rows = labelled(Shape(200_000).sample()) | {"ids": np.arange(200_000)}
    upload = post("/calibrators/a/observations", "Arrow", rows)
    pages = ("/status", "/evaluate?name=a", "/calibrators/a/series", "/metrics", "/?name=a")
    loads = {
        "an upload of 200,000 rows with ids": [upload],
        "500 reads by 64 dashboards": [Request("GET", path) for path in pages] * 100,
    }
    for title, requests in loads.items():
        with ThreadPoolExecutor(64) as threads:
            answers = [threads.submit(sender(server.port, request), 1) for request in requests]
            waits = []
            while not all(answer.done() for answer in answers):
                start = time.perf_counter()
                calibrate(server.client, "b", [0.5], ids=[uuid.uuid4().hex])
                waits.append(time.perf_counter() - start)
                time.sleep(0.01)
        print(f"beside {title}, logging to another calibrator took {max(waits):.2f} s at worst")
        assert all(answer.result() for answer in answers)


def fleet(server, _arguments):
    with closing(Database(server.database_url)) as database:
        create_fleet(database, calibrators=10_000, scheduled=0)
    start = time.perf_counter()
    assert len(ok(server.client.get("/status", timeout=600))) == 10_001
    print(f"the first /status, which judges what no worker has yet, took {time.perf_counter() - start:.1f} s")
    for path in ("/status", "/metrics", "/"):
        ask = partial(sender(server.port, Request("GET", path)), 1)
        print(f"{path} took {1000 * median(timeit.repeat(ask, number=1, repeat=9)):.0f} ms")
    for path in ("/status", "/metrics", "/") * 16:
        with socket.create_connection(("127.0.0.1", server.port)) as abandoned:
            abandoned.sendall(Request("GET", path).encode())
    seconds = timeit.timeit(lambda: calibrate(server.client, "a", [0.5], ids=["after"]), number=1)
    print(f"after 48 abandoned calls, logging took {1000 * seconds:.0f} ms")


def full_disk(server, arguments):
    filler, rows, stored = Path(arguments.small_disk, "filler"), binary_rows(20_000), 0
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        for _ in range(1024):
            file.write(bytes(MEBIBYTE))
    for _ in range(200):
        if (response := server.client.post("/calibrators/a/observations", json=rows)).is_error:
            break
        stored += 20_000
    print(f"on a full disk a write gets {outcome(response)}")
    assert response.status_code == 503
    calibrate(server.client, "a", [0.5])
    filler.unlink()
    observe(server.client, "a", rows)
    assert stored_report(server.client, "a")["rows"] == stored + 20_000


def soak(server, arguments):
    ok(server.client.patch("/calibrators/a", json={"retention": "PT1M"}))
    rows, deadline = binary_rows(2000, odds=1.5), time.monotonic() + 60 * arguments.minutes

    def logged(client):
        ids = [uuid.uuid4().hex for _ in range(100)]
        calibrate(client, "a", rows["scores"][:100], ids=ids)
        label(client, "a", ids, rows["labels"][:100])

    def heavy(client):
        fit(client, "b", rows)
        observe(client, "a", rows)
        calibrate(client, "a", rows["scores"] * 100)
        ok(client.post("/evaluate", json=rows | {"name": "a"}))
        assert refit(client, "a", promote="always")["state"] == "done"

    def watch(client):
        for path in ("/status", "/evaluate?name=a", "/calibrators/a/series", "/metrics", "/?name=a"):
            client.get(path).raise_for_status()

    def keep_at(work):
        rounds = 0
        with server.new_client() as client:
            while time.monotonic() < deadline:
                work(client)
                rounds += 1
                time.sleep(arguments.pause)
        return rounds

    with ThreadPoolExecutor(4) as threads:
        rounds = threads.map(keep_at, [lambda client: calibrate(client, "a", [0.5]), logged, heavy, watch])
        while time.monotonic() < deadline - 1:
            time.sleep(6 * arguments.minutes)
            family = [psutil.Process(server.popen.pid), *server.descendants()]
            print("resident MB:", *(member.memory_info().rss // 10**6 for member in family), flush=True)
        print("rounds of single, logged, heavy and watching work:", *rounds)


SCENARIOS = {
    scenario.__name__: scenario for scenario in (limits, crowd, rude_clients, neighbours, fleet, full_disk, soak)
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--under", default="", help="runs the server, such as 'systemd-run --scope -p MemoryMax=2G'")
    parser.add_argument("--postgres", action="store_true", help="starts a PostgreSQL server, in place of SQLite")
    parser.add_argument("--small-disk", help="for full_disk: a file system of under 1 GiB, which it fills")
    parser.add_argument("--minutes", type=float, default=10, help="of the soak")
    parser.add_argument("--pause", type=float, default=0.01, help="seconds between rounds of the soak")
    arguments = parser.parse_args()
    if "full_disk" in arguments.scenarios and (arguments.postgres or not arguments.small_disk):
        parser.error("full_disk needs --small-disk, and SQLite")
    for name in arguments.scenarios:
        with ExitStack() as stack:
            if arguments.postgres:
                url = stack.enter_context(Postgres()).new_database()
            else:
                folder = tempfile.TemporaryDirectory(dir=arguments.small_disk if name == "full_disk" else None)
                url = f"sqlite:///{stack.enter_context(folder)}/calibrd.db"
            server = stack.enter_context(Server(url, command=(*shlex.split(arguments.under), *CALIBRD, "serve")))
            fit(server.client, "a")
            SCENARIOS[name](server, arguments)
            calibrate(server.client, "a", [0.5])


if __name__ == "__main__":
    main()
