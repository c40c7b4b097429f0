"""The demo's way into the queue."""

from typing import Any

import sqlalchemy as sa

from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import jobs
from calibrd.server.store import jobs as queue
from calibrd.server.store.jobs import get_job, list_jobs
from calibrd.server.store.schedules import queue_due_ticks

__all__ = ["claim_tick", "finish_job", "get_job", "list_jobs", "start_job"]


def claim_tick(database: Database, job_id: str, calibrator_id: int, now: int) -> None:
    with database.write() as connection:
        queue_due_ticks(connection, now)
        connection.execute(jobs.update().where(queue.QUEUED, jobs.c.calibrator_id == calibrator_id).values(id=job_id))


def start_job(database: Database, job_id: str) -> sa.Row[Any] | None:
    with database.write() as connection:
        return queue.claim_job(connection, job_id, "demo", 0)


def finish_job(database: Database, job_id: str, decision: Any, now: int) -> None:
    with database.write() as connection:
        job = connection.execute(jobs.select().where(jobs.c.id == job_id)).one()
        if calibrator := queue.lock_unfinished(connection, job):
            queue.finish_job(connection, calibrator, job, decision, now)
