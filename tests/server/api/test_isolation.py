"""One stuck thing holds up nothing else. Each test keeps it stuck until the other work has been answered."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import psycopg
import pytest

from tests.harness.api import binary_rows, calibrate, fit, label, ok, problem
from tests.harness.server import Server
from tests.harness.waiting import wait_for


@contextmanager
def stopped(processes):
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()


def postgres_processes(url):
    with psycopg.connect(url) as connection:
        own = connection.info.backend_pid
        postmaster = psutil.Process(own).parent()
        return [postmaster, *(child for child in postmaster.children() if child.pid != own)]


def lock_waiters(connection):
    return connection.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


def logged(name, rows, start=0):
    return {"name": name, "scores": [0.25] * rows, "ids": [f"id-{row}" for row in range(start, start + rows)]}


@pytest.fixture(scope="module")
def service(postgres):
    with Server(postgres.new_database(), "--no-jobs", fit_processes=1) as server:
        for name in ("a", "b"):
            fit(server.client, name, method="identity")
        yield server


def test_a_locked_calibrator_leaves_room_for_the_others(service):
    client = service.client
    with ThreadPoolExecutor(24) as threads, psycopg.connect(service.database_url) as holder:
        holder.execute("SELECT 1 FROM calibrators WHERE name = 'a' FOR UPDATE")
        stuck = [threads.submit(client.patch, "/calibrators/a", json={"min_coverage": 0.5}) for _ in range(8)]
        stuck += [threads.submit(client.post, "/calibrators/a/observations", json=binary_rows(9)) for _ in range(8)]
        stuck += [threads.submit(client.post, "/calibrate", json=logged("a", 1, start)) for start in range(8)]
        wait_for(lambda: lock_waiters(holder) >= 4)
        ok(client.post("/calibrate", json=logged("b", 1)))
        assert label(client, "b", ["id-0"], [1]) == {"matched": 1}
        ok(client.patch("/calibrators/b", json={"min_coverage": 0.5}))
        holder.rollback()
    # Had they filled a lane, they would have had to give up on the lock before any of the above could run.
    assert all(request.result().is_success for request in stuck)


def test_a_read_whose_client_has_left_is_not_run(service):
    def count(status):
        line = f'calibrd_requests_total{{method="GET",route="/calibrators/{{name}}/versions",status="{status}"}} '
        return float(service.client.get("/metrics").text.partition(line)[2].partition("\n")[0] or 0)

    with psycopg.connect(service.database_url) as holder:
        holder.execute("LOCK TABLE versions")
        dashboards = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(16)]
        for dashboard in dashboards:
            dashboard.sendall(b"GET /calibrators/a/versions HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_for(lambda: lock_waiters(holder) == 2)
        ok(service.client.get("/calibrators/b"))
        for dashboard in dashboards:
            dashboard.close()
        ok(service.client.get("/healthz"))
    wait_for(lambda: count(200) + count(499) == 16)
    assert count(200) == 2


def test_a_refusal_or_a_small_answer_never_waits_behind_a_fit(service):
    client = service.client
    with ThreadPoolExecutor(2) as threads, stopped(service.descendants("calibrd.server.processes.child")):
        fits = [threads.submit(fit, client, "c", method="identity") for _ in range(2)]
        wait_for(lambda: all(request.running() for request in fits))
        ok(client.get("/calibrators"))
        for rows in (1, 50_000):
            overlong = {"name": "a", "scores": [0.5] * rows, "ids": ["x" * 257] + ["y"] * (rows - 1)}
            assert problem(client.post("/calibrate", json=overlong), 413)["code"] == "text_too_long"
        assert not any(request.done() for request in fits)


def test_with_the_database_frozen_what_needs_none_goes_on_and_sigterm_is_heeded(service):
    client, large = service.client, 30_000
    with ThreadPoolExecutor(16) as threads, stopped(postgres_processes(service.database_url)):
        stuck = [threads.submit(client.post, "/calibrate", json=logged("a", large, n * large)) for n in range(3)]
        stuck += [threads.submit(client.post, "/calibrators/b/observations", json=binary_rows(9)) for _ in range(6)]
        stuck += [threads.submit(client.get, "/status") for _ in range(6)]
        answer = ok(client.post("/calibrate", json=logged("b", 1, 5) | {"log": "if_possible"}))
        assert (answer["probabilities"], answer["logged"]) == ([0.25], False)
        assert ok(client.post("/evaluate", json=binary_rows(100) | {"name": "a"}))["rows"] == 100
        assert len(calibrate(client, "a", [0.5] * 100_000)["probabilities"]) == 100_000
        packed = gzip.compress(json.dumps({"name": "a", "scores": [0.5] * 100_000}).encode())
        ok(client.post("/calibrate", content=packed, headers={"content-encoding": "gzip"}))
        assert [request.result().status_code for request in stuck] == [503] * len(stuck)
        assert ok(client.get("/readyz"))["database"] == "down"
        assert "calibrd_database_up 0.0" in client.get("/metrics").text
        assert service.terminate() == 0
    assert len(service.log) < 5000
