"""Replicas and workers as separate processes on one database."""

import signal
import sys
import time

import pytest

from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import schedules
from tests.harness.api import DAY, ago, binary_rows, calibrate, finished, fit, observe, ok, problem, refit
from tests.harness.postgres import Postgres
from tests.harness.server import Server, Worker
from tests.harness.waiting import wait_for


def jobs_of(client, name):
    return ok(client.get(f"/calibrators/{name}/jobs"))


def overdue(client):
    return [row["refit_overdue"] for row in ok(client.get("/status"))]


def change_schedule(url, **values):
    database = Database(url)
    with database.write() as connection:
        connection.execute(schedules.update().values(values))
    database.close()


def test_two_replicas_and_two_workers_run_a_tick_once_and_all_follow(running, postgres):
    url = postgres.new_database()
    first, second = (running(Server(url, "--no-jobs")).client for _ in range(2))
    for _ in range(2):
        running(Worker(url))
    names = ["a", "b", "c"]
    for name in names:
        fit(first, name, method="platt")
        observe(second, name, binary_rows(odds=3))
        ok(second.put(f"/calibrators/{name}/schedule", json={"cron": "* * * * *", "promote": "always"}))
    for name in names:
        wait_for(lambda name=name: any(job["outcome"] == "promoted" for job in jobs_of(first, name)), 150, pause=0.3)
    time.sleep(3)
    for name in names:
        minutes = [job["created_at"][:16] for job in jobs_of(first, name)]
        assert len(minutes) == len(set(minutes))
        assert [calibrate(client, name, [0.5])["version"] for client in (first, second)] == [2, 2]
    ok(first.post("/calibrators/a/rollback"))
    assert calibrate(first, "a", [0.5])["version"] == 1
    time.sleep(1)
    assert calibrate(second, "a", [0.5])["version"] == 1


def test_the_workers_of_one_server_agree_a_second_after_a_promotion(running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs", "--workers", "2"))
    wait_for(lambda: server.log.count("Application startup complete") == 2)
    for _ in range(2):
        fit(server.client, "shared", method="platt")
    ok(server.client.post("/calibrators/shared/promote", json={"version": 1}))
    time.sleep(1)
    with server.new_client(headers={"connection": "close"}) as client:
        assert {calibrate(client, "shared", [0.5])["version"] for _ in range(100)} == {1}
        assert "calibrd_rows_served_total 100.0" in client.get("/metrics").text


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_another_worker_finishes_the_job_of_one_lost_mid_fit(running, postgres, fate):
    url = postgres.new_database()
    client = running(Server(url, "--no-jobs")).client
    fit(client, "a")
    observe(client, "a", binary_rows(3000, odds=3))
    job = ok(client.post("/calibrators/a/refit"), 202)["job"]
    assert ok(client.post("/calibrators/a/refit"), 202)["job"] == job
    lost = running(Worker(url, worker_timeout_seconds=3))
    (child,) = wait_for(lambda: lost.descendants("calibrd.server.processes.child"), pause=0.01)
    child.send_signal(signal.SIGSTOP)
    assert ok(client.get(f"/jobs/{job}"))["state"] == "running"
    lost.popen.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    running(Worker(url, worker_timeout_seconds=3))
    assert finished(client, job)["outcome"] == "promoted"
    if fate == "frozen":
        lost.popen.send_signal(signal.SIGCONT)
        child.send_signal(signal.SIGCONT)
        time.sleep(4)
    assert [row["version"] for row in ok(client.get("/calibrators/a/versions"))] == [1, 2]


def test_missed_ticks_become_one_refit_and_unchanged_rows_none(running, new_database):
    url = new_database()
    client = running(Server(url, "--no-jobs")).client
    fit(client, "a", method="platt")
    observe(client, "a", binary_rows())
    ok(client.put("/calibrators/a/schedule", json={"cron": "0 0 1 1 *", "promote": "always"}))
    change_schedule(url, due_at=ago(800 * DAY))
    assert overdue(client) == [1]
    worker = running(Worker(url))
    assert finished(client, wait_for(lambda: jobs_of(client, "a"))[0]["id"])["outcome"] == "promoted"
    assert overdue(client) == [0]
    change_schedule(url, due_at=ago(DAY))
    wait_for(lambda: [job["outcome"] for job in jobs_of(client, "a")] == ["skipped", "promoted"])
    assert worker.terminate() == 0


def test_serving_outlasts_a_database_outage_and_the_rest_recovers_unaided(running):
    postgres = running(Postgres())
    client = running(Server(postgres.new_database())).client
    fit(client, "a")
    observe(client, "a", binary_rows())
    refit(client, "a", promote="never")
    before = calibrate(client, "a", [0.5])
    postgres.crash()
    wait_for(lambda: ok(client.get("/readyz"))["database"] == "down")
    assert calibrate(client, "a", [0.5]) == before
    assert set(calibrate(client, "a", [0.5] * 5_000_000)["probabilities"]) == set(before["probabilities"])
    for refused in (
        client.post("/calibrate", json={"name": "a", "scores": [0.5], "ids": ["x"]}),
        client.post("/calibrators/a/fit", json=binary_rows()),
        client.post("/calibrators/a/observations", json=binary_rows()),
        client.post("/calibrators/a/refit"),
        client.get("/status"),
    ):
        problem(refused, 503)
        assert "retry-after" in refused.headers
    assert "calibrd_database_up 0.0" in client.get("/metrics").text
    postgres.start()
    wait_for(lambda: ok(client.get("/readyz"))["database"] == "up")
    calibrate(client, "a", [0.5], ids=["x"])
    assert refit(client, "a", promote="always")["outcome"] == "promoted"


def test_plain_uvicorn_serves_the_api(running, sqlite_url):
    client = running(Server(sqlite_url, command=(sys.executable, "-m", "uvicorn", "calibrd.server:app"))).client
    assert fit(client, "a")["version"] == calibrate(client, "a", [0.5])["version"] == 1
