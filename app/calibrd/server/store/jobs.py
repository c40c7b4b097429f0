"""The queue of refits. A job's row goes from queued to running to done or failed.

A running job holds a lease, which its worker renews. A job whose lease has lapsed is queued again, so it may run twice;
it finishes only once.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from calibrd.clock import iso
from calibrd.errors import NotFound
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.db.tables.jobs import jobs
from calibrd.server.schemas.events import Author, Outcome
from calibrd.server.schemas.jobs import Job, Refit, Trigger
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.promotion import promote
from calibrd.server.store.versions import NewVersion, insert_version

# Literals, not parameters, or the databases would not use the indexes that hold only these jobs.
QUEUED = jobs.c.state == sa.literal_column("'queued'")
_RUNNING = jobs.c.state == sa.literal_column("'running'")
_WITH_NAMES = sa.select(jobs, calibrators.c.name).join(calibrators)
# "request" sorts before "schedule", so a refit that someone waits for goes ahead of every tick.
_NEXT_JOB = (
    sa.select(jobs.c.id)
    .where(QUEUED, jobs.c.calibrator_id.not_in(sa.select(jobs.c.calibrator_id).where(_RUNNING).correlate(None)))
    .order_by(jobs.c.trigger, jobs.c.created_at)
    .limit(1)
)


@dataclass(frozen=True)
class RefitResult:
    outcome: Outcome | None  # None if the job failed; "promoted" is a wish until it is stored
    reason: str
    version: NewVersion | None = None
    live_version: int | None = None  # for the job's model, when the refit began
    inputs: str | None = None  # a digest of all that it rested on


def stored_request(request: Refit) -> dict[str, Any]:
    return request.model_dump(include=Refit.model_fields.keys() - {"model"})


def new_job(
    calibrator_id: int, model: str | None, trigger: Trigger, request: dict[str, Any], now: int, by: Author
) -> dict[str, Any]:
    what = {"calibrator_id": calibrator_id, "model": model, "request": request}
    why = {"trigger": trigger, "actor": by.actor, "actor_reason": by.reason}
    return {"id": uuid.uuid4().hex, "state": "queued", "created_at": now, "attempts": 0, **what, **why}


def request_refit(connection: sa.Connection, calibrator: StoredCalibrator, request: Refit, now: int, by: Author) -> str:
    """The job's id. The same request, while the first still waits, gets the same job."""
    new = new_job(calibrator.id, request.model, "request", stored_request(request), now, by)
    waiting = jobs.select().where(jobs.c.calibrator_id == calibrator.id, QUEUED, jobs.c.trigger == "request")
    for job in connection.execute(waiting):
        if (job.model, job.request) == (new["model"], new["request"]):
            return str(job.id)
    connection.execute(jobs.insert(), new)
    return str(new["id"])


def next_job_id(connection: sa.Connection) -> str | None:
    return connection.scalars(_NEXT_JOB).first()


def claim_job(connection: sa.Connection, job_id: str, worker: str, now: int) -> sa.Row[Any] | None:
    """None if another worker was first. Raises IntegrityError if one has just begun another job of the calibrator."""
    claim = jobs.update().where(jobs.c.id == job_id, QUEUED).values(state="running", worker=worker, heartbeat_at=now)
    return connection.execute(claim.returning(jobs)).first()


def renew_lease(connection: sa.Connection, job_id: str, worker: str, now: int) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job_id, jobs.c.worker == worker).values(heartbeat_at=now))


def lapsed(now: int, timeout_ms: int) -> sa.ColumnElement[bool]:
    """A heartbeat far in the future, from a clock that was wrong, counts as none."""
    return _RUNNING & ~jobs.c.heartbeat_at.between(now - timeout_ms, now + timeout_ms)


def held_by(worker: str) -> sa.ColumnElement[bool]:
    return _RUNNING & (jobs.c.worker == worker)


def requeue_jobs(connection: sa.Connection, which: sa.ColumnElement[bool], *, lost: bool) -> None:
    """`lost` counts the attempt against the job, as it may be what took its worker down."""
    connection.execute(jobs.update().where(which).values(state="queued", attempts=jobs.c.attempts + int(lost)))


def last_scheduled_inputs(connection: sa.Connection, job: sa.Row[Any]) -> str | None:
    earlier = sa.select(jobs.c.inputs).where(
        jobs.c.calibrator_id == job.calibrator_id,
        jobs.c.model == job.model,
        jobs.c.trigger == "schedule",
        jobs.c.finished_at.is_not(None),
    )
    return connection.scalars(earlier.order_by(jobs.c.finished_at.desc()).limit(1)).first()


def lock_unfinished(connection: sa.Connection, job: sa.Row[Any]) -> StoredCalibrator | None:
    """The job's calibrator, locked; None if that was deleted, or if another worker has finished the job."""
    calibrator = find_calibrator(connection, job.calibrator_id, lock=True)
    unfinished = sa.select(jobs.c.id).where(jobs.c.id == job.id, jobs.c.finished_at.is_(None))
    return calibrator if connection.scalar(unfinished) else None


def finish_job(
    connection: sa.Connection, calibrator: StoredCalibrator, job: sa.Row[Any], result: RefitResult, now: int
) -> None:
    """Stores the version, promotes it and tells of it. The calibrator comes from `lock_unfinished`."""
    outcome, reason = result.outcome, result.reason
    if outcome == "promoted" and (obstacle := _obstacle_to_promotion(calibrator, job.model, result.live_version)):
        outcome, reason = "stored", f"{reason} It is not live, as {obstacle}."
    by, new = Author(job.actor, job.actor_reason), result.version
    number = insert_version(connection, calibrator, new, now, by) if new else None
    values = {"state": "done" if outcome else "failed", "outcome": outcome, "reason": reason, "version": number}
    connection.execute(jobs.update().where(jobs.c.id == job.id).values(finished_at=now, inputs=result.inputs, **values))
    model, ending = new.model if new else job.model, outcome or "failed"
    of_model = f" of model {model!r}" if model else ""
    text = f"Refit{of_model} {ending}: {reason}"
    add_event(connection, calibrator, "refit", number, text, now, by, model=model, outcome=ending)
    if number and outcome == "promoted":
        promote(connection, calibrator, number, model, now, by, model_alone=job.model is not None)


def _obstacle_to_promotion(calibrator: StoredCalibrator, model: str | None, compared_with: int | None) -> str | None:
    """Things may have moved while the refit ran, and what a person did meanwhile stands."""
    if calibrator.is_held(model):
        return "a rollback holds the calibrator"
    live = calibrator.version_for(model)
    if live != compared_with:
        return f"version {live} went live meanwhile" if live else "its model was dropped meanwhile"
    return None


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
