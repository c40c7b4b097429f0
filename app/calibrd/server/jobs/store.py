"""A job's row, from queued to finished. The job engine may run a job twice, so every move here can be repeated."""

import uuid
from typing import Any

import sqlalchemy as sa

from calibrd.clock import iso
from calibrd.cron import next_tick
from calibrd.errors import NotFound
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.db.tables.jobs import jobs
from calibrd.server.jobs.engine import REFIT_WORKFLOW, enqueue
from calibrd.server.schemas.jobs import Job, Outcome, Refit, Trigger
from calibrd.server.services.refit import Decision
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.promotion import promote
from calibrd.server.store.schedules import find_schedule, update_schedule
from calibrd.server.store.versions import insert_version

_WITH_NAMES = sa.select(jobs, calibrators.c.name).join(calibrators)
_UNFINISHED = jobs.c.finished_at.is_(None)


def job_id_of(workflow_id: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, workflow_id).hex


def insert_job(
    connection: sa.Connection, job_id: str, calibrator: StoredCalibrator, trigger: Trigger, request: Refit, now: int
) -> None:
    values = {"trigger": trigger, "request": request.model_dump(), "state": "queued", "created_at": now}
    connection.execute(jobs.insert(), {"id": job_id, "calibrator_id": calibrator.id, **values})


def request_refit(connection: sa.Connection, calibrator: StoredCalibrator, request: Refit, now: int) -> str:
    """The job's id. The same request, while the first still waits, gets the same job."""
    waiting = sa.select(jobs).where(jobs.c.calibrator_id == calibrator.id, jobs.c.state == "queued")
    for job in connection.execute(waiting.where(jobs.c.trigger == "request")):
        if job.request == request.model_dump():
            return str(job.id)
    workflow_id = str(uuid.uuid4())
    insert_job(connection, job_id_of(workflow_id), calibrator, "request", request, now)
    enqueue(connection, REFIT_WORKFLOW, workflow_id, calibrator.id)
    return job_id_of(workflow_id)


def claim_tick(database: Database, job_id: str, calibrator_id: int, now: int) -> None:
    """Makes one job of all the ticks that are due, if any still is."""
    with database.write() as connection:
        calibrator = find_calibrator(connection, calibrator_id, lock=True)
        schedule = find_schedule(connection, calibrator_id)
        claimed = connection.scalar(sa.select(jobs.c.id).where(jobs.c.id == job_id))
        if calibrator and schedule and schedule.due_at <= now and not claimed:
            insert_job(connection, job_id, calibrator, "schedule", Refit(**schedule.request), now)
            update_schedule(connection, calibrator_id, due_at=next_tick(schedule.cron, schedule.timezone, now))


def start_job(database: Database, job_id: str) -> sa.Row[Any] | None:
    """None if it has finished, or has been deleted with its calibrator."""
    with database.write() as connection:
        start = jobs.update().where(jobs.c.id == job_id, _UNFINISHED).values(state="running")
        return connection.execute(start.returning(jobs)).first()


def finish_job(database: Database, job_id: str, decision: Decision, now: int) -> None:
    """Stores the version, promotes it and tells of it, all at once and only once."""
    with database.write() as connection:
        owner = connection.scalar(sa.select(jobs.c.calibrator_id).where(jobs.c.id == job_id))
        calibrator = None if owner is None else find_calibrator(connection, owner, lock=True)
        job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id, _UNFINISHED)).first()
        if calibrator is None or job is None:
            return
        outcome, reason = _settle(calibrator, decision)
        number = insert_version(connection, calibrator, decision.version, now) if decision.version else None
        add_event(connection, calibrator, "refit", number, f"Refit {outcome or 'failed'}: {reason}", now)
        if number and outcome == "promoted":
            promote(connection, calibrator, number, now)
        if job.trigger == "schedule":
            update_schedule(connection, calibrator.id, last_inputs=decision.inputs)
        result = {"state": "done" if outcome else "failed", "outcome": outcome, "reason": reason, "version": number}
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(finished_at=now, **result))


def _settle(calibrator: StoredCalibrator, decision: Decision) -> tuple[Outcome | None, str]:
    """Things may have moved while the refit ran; what a person did meanwhile stands."""
    if decision.outcome == "promoted" and calibrator.held:
        return "stored", f"{decision.reason} It is not live, as a rollback holds the calibrator."
    if decision.outcome == "promoted" and calibrator.live_version != decision.live_version:
        return "stored", f"{decision.reason} It is not live, as version {calibrator.live_version} went live meanwhile."
    return decision.outcome, decision.reason


def get_job(connection: sa.Connection, job_id: str) -> Job:
    row = connection.execute(_WITH_NAMES.where(jobs.c.id == job_id)).first()
    if row is None:
        raise NotFound("unknown_job", f"There is no job {job_id!r}.", "id")
    return _as_job(row)


def list_jobs(connection: sa.Connection, calibrator: StoredCalibrator, *, limit: int, after: str = "") -> list[Job]:
    """Newest first."""
    query = _WITH_NAMES.where(jobs.c.calibrator_id == calibrator.id)
    if after:
        created_at = connection.scalar(sa.select(jobs.c.created_at).where(jobs.c.id == after)) or 0
        query = query.where(sa.tuple_(jobs.c.created_at, jobs.c.id) < (created_at, after))
    rows = connection.execute(query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc()).limit(limit))
    return [_as_job(row) for row in rows]


def _as_job(row: sa.Row[Any]) -> Job:
    times = {"created_at": iso(row.created_at), "finished_at": row.finished_at and iso(row.finished_at)}
    return Job(**{**row._mapping, **times})
