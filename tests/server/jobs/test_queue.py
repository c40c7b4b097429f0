"""The queue and the scheduler, driven from this process beside a server that has no worker."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from calibrd.data.signature import Signature
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import jobs, schedules
from calibrd.server.jobs.runner import Runner, release_jobs
from calibrd.server.jobs.scheduler import queue_ticks, recover_schedules
from calibrd.server.schemas.jobs import ScheduleRequest
from calibrd.server.services.context import Context
from calibrd.server.settings import Settings
from calibrd.server.store.calibrators import lock_or_create_calibrator
from calibrd.server.store.jobs import RefitResult, claim_job
from calibrd.server.store.schedules import put_schedule
from calibrd.server.store.version_cache import VersionCache
from tests.harness.api import DAY, HOUR, ago, binary_rows, calibrate, fit, observe, ok
from tests.harness.server import Server

RARELY = "0 0 29 2 *"


@pytest.fixture(scope="module")
def server(new_database):
    with Server(new_database(), "--no-jobs") as running:
        yield running


@pytest.fixture
def database(server):
    database = Database(server.database_url)
    yield database
    execute(database, schedules.delete())
    execute(database, jobs.delete())
    database.close()


def execute(database, statement):
    with database.write() as connection:
        result = connection.execute(statement)
        return result.all() if result.returns_rows else None


def make_due(database):
    execute(database, schedules.update().values(due_at=ago(1000)))


def run_for_real(database, meanwhile=lambda: None):
    context = Context(Settings(), database, VersionCache(database))

    def run(task, *arguments):
        result = task(context, *arguments)
        meanwhile()
        return result

    Runner(database, "worker", run).run_queued_jobs()


def jobs_of(client, name):
    return ok(client.get(f"/calibrators/{name}/jobs"))


def test_a_crowd_of_ticks_is_queued_run_once_each_and_lets_a_manual_refit_go_first(client, database, name):
    crowd = 260  # more than one transaction queues
    with database.write() as connection:
        for number in range(crowd):
            calibrator = lock_or_create_calibrator(connection, f"{name}-{number}", Signature("probability"), ago(0))
            put_schedule(connection, calibrator, ScheduleRequest(cron=RARELY), ago(0))
    make_due(database)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(queue_ticks, [database] * 3))
    assert [(job["state"], job["actor"]) for job in jobs_of(client, f"{name}-7")] == [("queued", "schedule")]
    fit(client, name, method="platt")
    ok(client.post(f"/calibrators/{name}/refit", json={"window": "P1D"}), 202)
    ran = []

    def run(_task, calibrator_id, request, *_):
        ran.append((calibrator_id, request.window))
        return RefitResult("kept", "Nothing changed.")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda worker: Runner(database, worker, run).run_queued_jobs(), "abc"))
    assert len(ran) == len(set(ran)) == crowd + 1
    first_claimed = execute(database, sa.select(jobs.c.trigger).order_by(jobs.c.heartbeat_at, jobs.c.trigger).limit(3))
    assert ("request",) in first_claimed


def test_a_calibrators_refits_take_turns_and_ticks_behind_one_become_one(client, database, name):
    fit(client, name, method="platt")
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": RARELY}))
    job = ok(client.post(f"/calibrators/{name}/refit"), 202)["job"]
    with database.write() as connection:
        claim_job(connection, job, "slow", ago(0))
    for _ in range(3):
        make_due(database)
        queue_ticks(database)
    run_for_real(database)
    assert [job["state"] for job in jobs_of(client, name)] == ["queued", "running"]
    ok(client.delete(f"/calibrators/{name}/schedule"), 204)
    assert [job["state"] for job in jobs_of(client, name)] == ["running"]


def test_the_general_schedule_refits_each_model_that_has_none_of_its_own(client, database, name):
    for model in ("old", "canary", "special"):
        fit(client, name, method="platt", model=model, promote="always" if model == "old" else "model")
        observe(client, name, binary_rows(500, seed=1), model=model)
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": RARELY, "promote": "always"}))
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": RARELY, "promote": "never", "model": "special"}))
    make_due(database)
    queue_ticks(database)
    run_for_real(database)
    outcomes = sorted((job["model"], job["outcome"]) for job in jobs_of(client, name))
    assert outcomes == [("canary", "promoted"), ("old", "promoted"), ("special", "stored")]
    assert ok(client.get(f"/calibrators/{name}"))["live_model"] == "old"


def test_a_workers_wrong_clock_moves_no_schedule(client, database, name, monkeypatch):
    fit(client, name, method="platt")
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": "0 0 1 1 *"}))
    before, next_year = execute(database, schedules.select()), time.time() + 400 * DAY / 1000
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: next_year)
        patch.setattr(time, "time_ns", lambda: int(next_year * 1e9))
        queue_ticks(database)
    assert execute(database, schedules.select()) == before
    assert jobs_of(client, name) == []


def test_a_schedule_recovers_after_the_databases_clock_ran_ahead(client, database, name):
    fit(client, name, method="platt")
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": "0 * * * *"}))
    execute(database, schedules.update().values(due_at=ago(-365 * DAY)))
    recover_schedules(database)
    [(due_at,)] = execute(database, sa.select(schedules.c.due_at))
    assert due_at <= ago(-HOUR)


def test_a_refit_begins_again_if_an_upload_is_undone_while_it_runs(client, database, name):
    fit(client, name, binary_rows(4000), method="platt")
    observe(client, name, binary_rows(4000, seed=1))
    mistakes = [observe(client, name, binary_rows(8000, odds=9, seed=2))["batch"]]
    ok(client.post(f"/calibrators/{name}/refit", json={"promote": "always"}), 202)
    run_for_real(
        database, lambda: mistakes and ok(client.delete(f"/calibrators/{name}/observations/{mistakes.pop()}"), 204)
    )
    assert [version["rows"] for version in ok(client.get(f"/calibrators/{name}/versions"))] == [4000, 4000]
    assert calibrate(client, name, [0.5], version=2)["probabilities"] == pytest.approx([0.5], abs=0.04)


def test_what_a_person_promotes_during_a_refit_stands(client, database, name):
    fit(client, name, method="platt")
    observe(client, name, binary_rows(seed=1))
    ok(client.post(f"/calibrators/{name}/refit", json={"promote": "always"}), 202)
    run_for_real(database, lambda: fit(client, name, method="platt"))
    assert jobs_of(client, name)[0].items() >= {"outcome": "stored", "version": 3}.items()
    assert ok(client.get(f"/calibrators/{name}"))["live_version"] == 2


@pytest.mark.parametrize(("lost", "state"), [(True, "failed"), (False, "done")])
def test_a_job_fails_once_it_has_been_lost_four_times_but_not_by_clean_restarts(client, database, name, lost, state):
    fit(client, name, method="platt")
    job = ok(client.post(f"/calibrators/{name}/refit"), 202)["job"]
    for _ in range(4):
        with database.write() as connection:
            assert claim_job(connection, job, "doomed", ago(0))
        release_jobs(database, "doomed", lost=lost)
    run_for_real(database)
    assert ok(client.get(f"/jobs/{job}"))["state"] == state
