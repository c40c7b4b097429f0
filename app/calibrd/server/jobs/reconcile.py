"""Makes the job engine's schedules follow ours, whose changes it cannot share a transaction with."""

import sqlalchemy as sa
from dbos import DBOS

from calibrd.clock import iso, now_ms
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import schedules
from calibrd.server.jobs.engine import QUEUE, TICK_WORKFLOW, enqueue
from calibrd.server.jobs.workflows import Tick

_MISSED_AFTER_MS = 15_000  # longer than the engine's own jitter


class Reconciler:
    def __init__(self, database: Database, tick: Tick) -> None:
        self._database = database
        self._tick = tick
        self._caught_up: set[tuple[int, int]] = set()

    def reconcile(self) -> None:
        c = schedules.c
        with self._database.read() as connection:
            rows = connection.execute(sa.select(c.calibrator_id, c.cron, c.timezone, c.due_at)).all()
        wanted = {f"calibrator-{row.calibrator_id}": row for row in rows}
        present = {s["schedule_name"]: (s["schedule"], s["cron_timezone"]) for s in DBOS.list_schedules()}
        for name in present.keys() - wanted.keys():
            DBOS.delete_schedule(name)
        if changed := {name: row for name, row in wanted.items() if present.get(name) != (row.cron, row.timezone)}:
            DBOS.apply_schedules(
                [
                    {
                        "schedule_name": name,
                        "workflow_fn": self._tick,
                        "schedule": row.cron,
                        "cron_timezone": row.timezone,
                        "context": row.calibrator_id,
                        "queue_name": QUEUE,
                        "queue_partition_key": str(row.calibrator_id),
                    }
                    for name, row in changed.items()
                ]
            )
        self._catch_up({(row.calibrator_id, row.due_at) for row in rows if row.due_at < now_ms() - _MISSED_AFTER_MS})

    def _catch_up(self, overdue: set[tuple[int, int]]) -> None:
        """One refit for however many ticks passed while no worker ran."""
        for calibrator_id, due_at in overdue - self._caught_up:
            with self._database.write() as connection:
                workflow_id = f"catch-up-{calibrator_id}-{due_at}"
                enqueue(connection, TICK_WORKFLOW, workflow_id, calibrator_id, iso(due_at), calibrator_id)
        self._caught_up = overdue
