"""What thousands of calibrators cost the version cache, and how a thousand ticks in one minute are worked off."""

import argparse
import tempfile
import time

import numpy as np
import psutil
import sqlalchemy as sa

from benchmarks.markdown import table
from calibrd.data.sample import Sample
from calibrd.data.signature import Signature
from calibrd.fits import fit_sample
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import jobs, schedules
from calibrd.server.migrate import migrate
from calibrd.server.schemas.events import NOBODY
from calibrd.server.schemas.jobs import ScheduleRequest
from calibrd.server.store.calibrators import lock_or_create_calibrator
from calibrd.server.store.promotion import promote
from calibrd.server.store.schedules import put_schedule
from calibrd.server.store.version_cache import VersionCache
from calibrd.server.store.versions import NewVersion, insert_version
from tests.harness.api import binary_rows, refit
from tests.harness.server import Server
from tests.harness.waiting import wait_for

POLLS = 200


def create_fleet(database, calibrators, scheduled):
    rows = binary_rows(5000)
    sample = Sample(np.array(rows["scores"]), np.array(rows["labels"]), "probability")
    version = NewVersion.of(fit_sample(sample, Signature("probability")).calibrator)
    with database.write() as connection:
        now = database_time(connection)
    for number in range(calibrators):
        with database.write() as connection:
            calibrator = lock_or_create_calibrator(connection, f"fleet-{number}", version.signature, now)
            promote(
                connection, calibrator, insert_version(connection, calibrator, version, now, NOBODY), None, now, NOBODY
            )
            if number < scheduled:
                put_schedule(connection, calibrator, ScheduleRequest(cron="0 0 29 2 *"), now)


def measure_cache(database):
    cache, memory, started = VersionCache(database), psutil.Process().memory_info().rss, time.process_time()
    cache.refresh()
    yield "Loading every live version, CPU", f"{time.process_time() - started:.2f} s"
    yield "Memory that they take", f"{(psutil.Process().memory_info().rss - memory) / 2**20:.0f} MB"
    started = time.process_time()
    for _ in range(POLLS):
        cache.refresh()
    yield "One poll, CPU", f"{(time.process_time() - started) / POLLS * 1000:.2f} ms"


def measure_ticks(database, server, scheduled):
    def count(*which):
        with database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(jobs.c.trigger == "schedule", *which))

    refit(server.client, "fleet-0")  # so that the worker and its child have started
    with database.write() as connection:
        connection.execute(schedules.update().values(due_at=database_time(connection)))
    due = time.monotonic()
    wait_for(lambda: count() == scheduled)
    yield f"Until {scheduled:,} due ticks show as jobs", f"{time.monotonic() - due:.1f} s"
    asked = time.monotonic()
    refit(server.client, f"fleet-{scheduled - 1}")
    waiting = count(jobs.c.state == "queued")
    yield f"A manual refit, with {waiting:,} ticks still queued after it", f"{time.monotonic() - asked:.2f} s"
    wait_for(lambda: count(jobs.c.state == "done") == scheduled, 600, pause=0.5)
    yield f"Until all are done, as {count():,} jobs with no rows to fit", f"{time.monotonic() - due:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty database; by default, a temporary SQLite file")
    parser.add_argument("--calibrators", type=int, default=10_000)
    parser.add_argument("--schedules", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.database_url or f"sqlite:///{folder}/calibrd.db"
        database = Database(url)
        migrate(database)
        create_fleet(database, arguments.calibrators, arguments.schedules)
        results = list(measure_cache(database))
        with Server(url) as server:
            results += measure_ticks(database, server, arguments.schedules)
        database.close()
    print(table([f"With {arguments.calibrators:,} calibrators", "Result"], results))


if __name__ == "__main__":
    main()
