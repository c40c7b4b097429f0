from dataclasses import replace

import numpy as np
import pytest

import calibrd
from benchmarks.traffic import Traffic, draw
from calibrd.clock import DAY, HOUR
from calibrd.data.signature import Signature
from calibrd.fits import fit_sample
from calibrd.server.db.engine import Database
from calibrd.server.jobs.runner import Runner
from calibrd.server.migrate import migrate
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.schemas.events import Author
from calibrd.server.schemas.jobs import Refit, ScheduleRequest
from calibrd.server.services.context import Context
from calibrd.server.services.fit import store_version
from calibrd.server.services.lifecycle import change_settings
from calibrd.server.settings import Settings
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.jobs import list_jobs, request_refit
from calibrd.server.store.schedules import put_schedule
from calibrd.server.store.version_cache import VersionCache
from calibrd.server.store.versions import NewVersion, load_calibrator

START = 20_000 * DAY
ROWS_A_DAY, FIT_DAYS, DAYS = 600, 4, 6


@pytest.fixture
def database(new_database):
    opened = Database(new_database())
    migrate(opened)
    yield opened
    opened.close()


@pytest.mark.parametrize(
    ("shape", "method", "cron", "delay"),
    [
        ({}, "auto", "0 0 * * *", 0),
        ({"attributes": [3], "weights": 1 + np.arange(6_000.0) % 3}, "multicalibrate", "0 */12 * * *", 5),
        ({"classes": 3}, "vector", "0 0 * * *", 0),
    ],
    ids=["binary", "groups, weights and a delay", "multiclass"],
)
def test_the_services_refits_serve_what_the_backtest_says(database, name, shape, method, cron, delay):
    random = np.random.default_rng(0)
    times = START + np.arange(-FIT_DAYS * ROWS_A_DAY, DAYS * ROWS_A_DAY) * (DAY // ROWS_A_DAY)
    rows = replace(draw(random, len(times), **shape), times=times)
    rows.labels[(times > START + DAY) & (random.random(len(times)) < 0.1 + 0.1 * (times // HOUR % 24 > 12))] = 1
    settings = {"label_delay": f"PT{delay}H", "seasonal": "Europe/Berlin"}
    groups = {key: np.array([*values, ""])[codes].tolist() for key, (values, codes) in rows.groups.items()}
    columns = {"weights": rows.weights, "groups": groups or None, "score_type": "logit"}
    expected = calibrd.backtest(
        rows.scores, rows.labels, times, start=START, cron=cron, method=method, **columns, **settings
    )

    fitted = rows.take(times < START - delay * HOUR)
    first = fit_sample(fitted, Signature("logit", shape.get("classes")), method).calibrator
    store_version(database, name, NewVersion.of(first, fitted), "always", START, Author(), "fitted")
    with database.write() as connection:
        calibrator = change_settings(connection, name, CalibratorSettings(**settings), START)
        put_schedule(connection, calibrator, ScheduleRequest(cron=cron), START)
    context, served, stored = Context(Settings.model_construct(), database, VersionCache(database)), [], 0
    period = DAY if cron == "0 0 * * *" else DAY // 2
    for tick in range(START, START + DAYS * DAY, period):
        # The service counts the rows of the very millisecond in which it refits.
        now, arrived = tick - 1, times.searchsorted(tick)
        Traffic(database, name, now).observe(rows.take(slice(stored, arrived)), times[stored:arrived])
        stored = arrived
        if tick > START:
            with database.write() as connection:
                request_refit(connection, get_calibrator(connection, name), Refit(), now, Author())
            runner = Runner(database, "test", lambda task, *given: task(context, *given), clock=lambda _, now=now: now)
            runner.run_queued_jobs()
        with database.read() as connection:
            calibrator = get_calibrator(connection, name)
            live = load_calibrator(connection, calibrator, calibrator.live_version)
            jobs = list_jobs(connection, calibrator, limit=100)
        part = rows.take((times >= tick) & (times < tick + period))
        served.append(live.apply(part.scores, part.groups, part.times).probabilities)

    assert expected.versions.max() > 2
    assert [job.outcome for job in reversed(jobs)] == [refit.outcome for refit in expected.refits]
    np.testing.assert_allclose(np.concatenate(served), expected.probabilities, rtol=1e-9)
