"""What roll-ups cost a write, and how long dashboard queries take on many stored rows. Milliseconds, best of three."""

import argparse
import tempfile
import time
import uuid
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.traffic import Traffic, draw
from calibrd.clock import DAY, HOUR, now_ms
from calibrd.metrics.forecasts import uncalibrated
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate
from calibrd.server.processes.tuning import tune_process
from calibrd.server.services.judgement import status_of
from calibrd.server.services.lifecycle import delete_calibrator
from calibrd.server.services.reports import stored_report
from calibrd.server.services.series import series
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.rollups.updates import update_rollups
from calibrd.server.store.rows.chunks import insert_chunks
from calibrd.server.store.rows.reading import read_rows
from calibrd.server.store.rows.records import Piece, make_records
from calibrd.server.store.rows.removal import purge_rows

BATCH_ROWS = 1_000_000
# How long the rows are spread over, each attribute's number of values, and whether the rows have ids.
CASES = {
    "month": (30 * DAY, (), False),
    "month, 12 groups": (30 * DAY, (8, 4), False),
    "month, 100 groups": (30 * DAY, (60, 30, 10), False),
    "hour, 12 groups": (HOUR, (8, 4), False),
    "ids, 12 groups": (14 * HOUR, (8, 4), True),
}


def clock(action):
    """Wall time, and this process's CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    return time.perf_counter() - wall, time.process_time() - cpu


def show(title, measure):
    wall, cpu = 1000 * np.min([measure() for _ in range(3)], axis=0)
    print(f"  {title:34}{wall:7.1f} wall {cpu:7.1f} CPU")


def clock_addition(traffic, sample, times):
    """The roll-ups' share of an upload, which is then rolled back."""
    with traffic.database.write() as connection:
        calibrator = get_calibrator(connection, traffic.name, lock=True)
        served = uncalibrated(sample.scores, "logit")
        records = make_records(calibrator.signature, 1, sample.scores, served, times, None, traffic.now)
        piece = Piece(records, sample.labels, records["weight"], sample.groups)
        insert_chunks(connection, calibrator, 0, None, piece)
        result = clock(lambda: update_rollups(connection, calibrator, [(1, piece.as_rows())]))
        connection.rollback()
    return result


def clock_correction(traffic, rows):
    changes = [(-1, rows), (1, replace(rows, labels=1 - rows.labels))]
    with traffic.database.write() as connection:
        calibrator = get_calibrator(connection, traffic.name, lock=True)
        result = clock(lambda: update_rollups(connection, calibrator, changes))
        connection.rollback()
    return result


def run_case(database, case, rows):
    length, attributes, with_ids = CASES[case]
    if with_ids:
        rows = rows * length // (30 * DAY)  # the month's density
    random, now = np.random.default_rng(0), now_ms() // HOUR * HOUR
    traffic = Traffic(database, f"benchmark-{uuid.uuid4().hex}", now).fit(draw(random, 5000), "platt")

    def new_rows(count, span):
        return draw(random, count, attributes=attributes), now - random.integers(1, span, count)

    print(f"{case}: {rows:,} rows")
    show("roll up 1,000,000 rows", partial(clock_addition, traffic, *new_rows(BATCH_ROWS, length)))
    for first in range(0, rows, BATCH_ROWS):
        count = min(BATCH_ROWS, rows - first)
        traffic.observe(
            *new_rows(count, length), [str(row) for row in range(first, first + count)] if with_ids else None
        )
        if first == 0:
            held = traffic.ask(lambda connection, calibrator, now: read_rows(connection, calibrator, 0, now))
    show("roll up 200 rows", partial(clock_addition, traffic, *new_rows(200, 50)))
    scattered = held.take(random.choice(len(held), min(10_000, len(held)), replace=False))
    show("roll up 10,000 scattered labels", partial(clock_correction, traffic, scattered))
    edges = {"start": now - length + length // 1000 + 1, "end": now - length // 1000 - 1}
    few = {"start": edges["end"] - length * 45_000 // rows, "end": edges["end"]}
    for title, query, options in [
        ("report", stored_report, {}),
        ("report, odd edges", stored_report, edges),
        ("report on 45,000 rows", stored_report, few),
        ("series, odd edges", series, edges),
        ("series by hour", series, {"step": HOUR}),
        ("status", status_of, {}),
    ]:
        show(title, partial(clock, partial(traffic.ask, query, **options)))
    purge_rows(database, delete_calibrator(database, traffic.name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty database; by default, a temporary SQLite file")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    tune_process()
    with tempfile.TemporaryDirectory() as folder:
        database = Database(arguments.database_url or f"sqlite:///{folder}/calibrd.db")
        migrate(database)
        for case in arguments.case or CASES:
            run_case(database, case, arguments.rows)
        database.close()


if __name__ == "__main__":
    main()
