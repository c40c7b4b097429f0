"""How long `/status`, `/metrics` and the page take with many calibrators, and what judging them costs a worker."""

import argparse
import tempfile
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.traffic import Traffic, draw
from calibrd.clock import DAY, now_ms
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, versions
from calibrd.server.db.tables.events import events
from calibrd.server.migrate import migrate
from calibrd.server.services.status import refresh_statuses, statuses
from tests.harness.postgres import Postgres
from tests.harness.server import Server

COPIED = (calibrators, versions, events)
COPIES_AT_ONCE = 250
WITH_ROWS = 200  # one calibrator in so many has a month of labelled rows


def fill(database, count):
    """Copies one fitted calibrator, which is far quicker than fitting each."""
    random, now, names = np.random.default_rng(0), now_ms(), [f"calibrator-{number:05}" for number in range(count)]
    Traffic(database, names[0], now).fit(draw(random, 500))
    with database.read() as connection:
        calibrator, version, event = (connection.execute(table.select()).first()._asdict() for table in COPIED)
    for first in range(1, count, COPIES_AT_ONCE):
        copies = list(enumerate(names[first : first + COPIES_AT_ONCE], 1000 + first))
        with database.write() as connection:
            connection.execute(calibrators.insert(), [calibrator | {"id": key, "name": name} for key, name in copies])
            connection.execute(versions.insert(), [version | {"calibrator_id": key} for key, _ in copies])
            connection.execute(events.insert(), [event | {"id": key, "calibrator_id": key} for key, _ in copies])
    for name in names[::WITH_ROWS]:
        Traffic(database, name, now).observe(draw(random, 3000), now - random.integers(0, 30 * DAY, 3000))


def measure(url, count):
    database = Database(url)
    migrate(database)
    fill(database, count)
    steps = {"judging every calibrator": refresh_statuses, "finding that none is due": refresh_statuses}
    for title, step in (steps | {"listing the statuses": statuses}).items():
        began = time.process_time()
        step(database)
        print(f"  {title:32}{1000 * (time.process_time() - began):9.0f} ms of CPU", flush=True)
    database.close()
    with Server(url, "--no-jobs") as server:
        for path in ("/status", "/status?name=calibrator-00000", "/metrics", "/"):
            seconds = min(server.client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(9))
            print(f"  GET {path:32}{1000 * seconds:5.0f} ms, best of nine", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrators", type=int, default=10_000)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        if arguments.database == "sqlite":
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/calibrd.db"
        else:
            url = stack.enter_context(Postgres()).new_database()
        measure(url, arguments.calibrators)


if __name__ == "__main__":
    main()
