"""Real processes, really killed."""

import csv
import itertools
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import versions
from tests.harness.api import binary_rows, calibrate, finished, fit, observe, ok, problem, refit, stored_report
from tests.harness.server import Server
from tests.harness.waiting import wait_for

CHILD = "calibrd.server.processes.child"


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_twenty_kills_under_load_lose_nothing_acknowledged(new_database):
    url, numbers, pause = new_database(), itertools.count(), random.Random(0)
    logged, labelled, batches, fitted = set(), set(), set(), set()

    def log_and_label(client):
        key = str(next(numbers))
        calibrate(client, "live", [0.5], ids=[key])
        logged.add(key)
        ok(client.post("/calibrators/live/labels", json={"ids": [key], "labels": [1]}))
        labelled.add(key)

    def upload(client):
        batches.add(observe(client, "bulk", binary_rows(100))["batch"])

    def until_killed(server, write):
        with server.new_client() as client, suppress(httpx.TransportError):
            for _ in range(10_000):
                write(client)

    for round_number in range(20):
        with Server(url, "--no-jobs") as server, ThreadPoolExecutor(4) as threads:
            if round_number == 0:
                fit(server.client, "live", method="platt")
                fit(server.client, "bulk", method="platt")
            before = len(labelled)
            writers = [threads.submit(until_killed, server, write) for write in [log_and_label] * 3 + [upload]]
            wait_for(lambda before=before: len(labelled) > before)
            time.sleep(pause.random() / 10)
            if round_number % 10 == 0:
                fitted.add(fit(server.client, "fitted", method="platt")["version"])
            server.kill()
            for writer in writers:
                writer.result()
    with Server(url, "--no-jobs") as server:
        assert {row["version"] for row in ok(server.client.get("/calibrators/fitted/versions"))} == fitted == {1, 2}
        counts = ok(
            server.client.post("/calibrators/live/labels", json={"ids": list(labelled), "labels": [1] * len(labelled)})
        )
        assert counts["repeated"] == len(labelled)
        rows = stored_report(server.client, "bulk")["rows"]
        assert rows % 100 == 0
        assert sum(step["rows"] for step in ok(server.client.get("/calibrators/bulk/series"))) == rows
        for batch in batches:
            ok(server.client.delete(f"/calibrators/bulk/observations/{batch}"), 204)
        assert stored_report(server.client, "bulk")["rows"] == rows - 100 * len(batches)
        stored = server.client.get("/calibrators/live/rows", headers={"accept": "text/csv"}).text
        assert {row["id"] for row in csv.DictReader(stored.splitlines())} >= logged


def test_a_fit_whose_process_dies_is_a_clean_error(running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs"))
    fit(server.client, "steady")
    (child,) = server.descendants(CHILD)
    child.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as threads, server.new_client() as other:
        answer = threads.submit(other.post, "/calibrators/doomed/fit", json=binary_rows())
        time.sleep(1)
        calibrate(server.client, "steady", [0.5])
        child.kill()
        assert problem(answer.result(), 503)["code"] == "process_died"
    problem(server.client.get("/calibrators/doomed"), 404)
    assert fit(server.client, "doomed")["version"] == 1


def test_a_fit_that_runs_out_of_memory_is_a_clean_error(running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs"))
    fit(server.client, "steady")
    (child,) = server.descendants(CHILD)
    child.rlimit(psutil.RLIMIT_AS, (child.memory_info().vms + 2**23,) * 2)
    body = {"scores": [0.25, 0.75] * 2_000_000, "labels": [0, 1] * 2_000_000}
    assert problem(server.client.post("/calibrators/big/fit", json=body), 503)["code"] in (
        "out_of_memory",
        "process_died",
    )
    assert fit(server.client, "steady")["version"] == 2


def test_serve_replaces_a_dead_worker_and_ends_cleanly(running, sqlite_url):
    server = running(Server(sqlite_url))
    fit(server.client, "steady")
    observe(server.client, "steady", binary_rows())
    assert refit(server.client, "steady", promote="never")["outcome"] == "stored"
    server.descendants("calibrd.server.jobs.supervisor")[0].kill()
    job = ok(server.client.post("/calibrators/steady/refit", json={"promote": "never"}), 202)["job"]
    assert finished(server.client, job)["version"] == 3
    family = server.descendants()
    assert server.terminate() == 0
    wait_for(lambda: all(map(has_ended, family)))
    assert "Traceback" not in server.log


def test_nothing_outlives_a_killed_server(running, sqlite_url):
    server = running(Server(sqlite_url))
    family = wait_for(lambda: len(found := server.descendants()) >= 2 and found)
    server.popen.kill()
    assert wait_for(lambda: all(map(has_ended, family)))


def test_a_damaged_blob_is_refused_and_harms_no_other(running, sqlite_url):
    with Server(sqlite_url, "--no-jobs") as server:
        fit(server.client, "damaged")
        fit(server.client, "whole")
    database = Database(sqlite_url)
    with database.write() as connection:
        connection.execute(versions.update().where(versions.c.calibrator_id == 1).values(blob=b"damage"))
    database.close()
    client = running(Server(sqlite_url, "--no-jobs")).client
    assert client.post("/calibrate", json={"name": "damaged", "scores": [0.5]}).json()["code"] == "damaged_blob"
    assert calibrate(client, "whole", [0.5])["version"] == 1
    assert fit(client, "damaged")["version"] == calibrate(client, "damaged", [0.5])["version"] == 2
