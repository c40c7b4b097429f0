"""Schedules. This table is the truth; workers make the job engine follow it."""

from typing import Any

import sqlalchemy as sa

from calibrd.clock import HOUR, duration_ms, iso
from calibrd.cron import next_tick
from calibrd.errors import BadData, NotFound
from calibrd.server.db.tables.jobs import jobs, schedules
from calibrd.server.schemas.jobs import Refit, Schedule, ScheduleRequest
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.events import add_event


def find_schedule(connection: sa.Connection, calibrator_id: int) -> sa.Row[Any] | None:
    return connection.execute(sa.select(schedules).where(schedules.c.calibrator_id == calibrator_id)).first()


def get_schedule(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> Schedule:
    row = find_schedule(connection, calibrator.id)
    if row is None:
        raise NotFound("no_schedule", f"{calibrator.name!r} has no schedule.")
    next_run = iso(next_tick(row.cron, row.timezone, now))
    return Schedule(cron=row.cron, timezone=row.timezone, next_run=next_run, **row.request)


def put_schedule(connection: sa.Connection, calibrator: StoredCalibrator, schedule: ScheduleRequest, now: int) -> None:
    check_retention(calibrator, schedule.window, "window")
    request = schedule.model_dump(include=set(Refit.model_fields))
    old = find_schedule(connection, calibrator.id)
    # A deploy script that sends the same schedule again must not swallow a tick that is due.
    if old and (old.cron, old.timezone, old.request) == (schedule.cron, schedule.timezone, request):
        return
    connection.execute(schedules.delete().where(schedules.c.calibrator_id == calibrator.id))
    due_at = next_tick(schedule.cron, schedule.timezone, now)
    timing = {"cron": schedule.cron, "timezone": schedule.timezone, "due_at": due_at}
    connection.execute(schedules.insert(), {"calibrator_id": calibrator.id, "request": request, **timing})
    text = (
        f"Refits run at '{schedule.cron}' ({schedule.timezone}) on {schedule.window}, and promote {schedule.promote}."
    )
    add_event(connection, calibrator, "schedule", None, text, now)


def delete_schedule(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> None:
    get_schedule(connection, calibrator, now)
    connection.execute(schedules.delete().where(schedules.c.calibrator_id == calibrator.id))
    add_event(connection, calibrator, "schedule", None, "The schedule was deleted.", now)


def update_schedule(connection: sa.Connection, calibrator_id: int, **values: object) -> None:
    connection.execute(schedules.update().where(schedules.c.calibrator_id == calibrator_id).values(values))


def check_retention(calibrator: StoredCalibrator, window: str | None, field: str) -> None:
    needed = calibrator.label_delay_ms + (duration_ms(window) if window else 1)
    if calibrator.retention is not None and duration_ms(calibrator.retention) < needed:
        detail = (
            f"A retention of {calibrator.retention} would delete rows that are still needed: it must cover the label "
            f"delay ({calibrator.label_delay}) plus the scheduled window ({window or 'none'})."
        )
        raise BadData("retention_too_short", detail, field)


def refit_overdue(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> bool:
    """A tick has waited for an hour, or until the next was due; or the last refit failed."""
    schedule = find_schedule(connection, calibrator.id)
    if schedule is None:
        return False
    due_at = schedule.due_at
    if now > due_at and now > min(due_at + HOUR, next_tick(schedule.cron, schedule.timezone, due_at)):
        return True
    finished = sa.select(jobs.c.state).where(jobs.c.calibrator_id == calibrator.id, jobs.c.finished_at.is_not(None))
    return bool(connection.scalar(finished.order_by(jobs.c.finished_at.desc()).limit(1)) == "failed")
