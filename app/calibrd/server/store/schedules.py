"""Schedules, and the queueing of their ticks.

A calibrator's general schedule refits each of its models in service, except those with a schedule of their own.
"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from calibrd.clock import HOUR, MINUTE, duration_ms, iso
from calibrd.cron import next_tick
from calibrd.errors import BadData, NotFound
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.db.tables.jobs import jobs, schedules
from calibrd.server.schemas.events import NOBODY, Author
from calibrd.server.schemas.jobs import Schedule, ScheduleRequest
from calibrd.server.schemas.words import cron_in_words, duration_in_words
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.jobs import QUEUED, new_job, stored_request

_GENERAL = ""
_SHORTEST_DEFAULT_WINDOW = "P30D"
_TICKS_PER_TRANSACTION = 250
_QUEUED_TICK = QUEUED & (jobs.c.trigger == "schedule")


def _key(calibrator_id: int, model: str | None) -> sa.ColumnElement[bool]:
    return (schedules.c.calibrator_id == calibrator_id) & (schedules.c.model == (model or _GENERAL))


def find_schedule(connection: sa.Connection, calibrator_id: int, model: str | None = None) -> sa.Row[Any] | None:
    """The schedule that refits `model`: its own, or else the general one."""
    query = schedules.select().where(_key(calibrator_id, model) | _key(calibrator_id, None))
    return connection.execute(query.order_by(schedules.c.model.desc())).first()


def get_schedule(
    connection: sa.Connection, calibrator: StoredCalibrator, now: int, model: str | None = None
) -> Schedule:
    row = connection.execute(schedules.select().where(_key(calibrator.id, model))).first()
    if row is None:
        of_model = f" for model {model!r} alone" if model else ""
        raise NotFound("no_schedule", f"{calibrator.name!r} has no schedule{of_model}.")
    next_run = iso(next_tick(row.cron, row.timezone, now))
    return Schedule(cron=row.cron, timezone=row.timezone, next_run=next_run, model=model, **row.request)


def put_schedule(
    connection: sa.Connection, calibrator: StoredCalibrator, schedule: ScheduleRequest, now: int, by: Author = NOBODY
) -> None:
    check_retention(calibrator, [schedule.window or _SHORTEST_DEFAULT_WINDOW], "window")
    model, request = schedule.model, stored_request(schedule)
    old = connection.execute(schedules.delete().where(_key(calibrator.id, model)).returning(schedules)).first()
    due_at = next_tick(schedule.cron, schedule.timezone, now)
    same_times = old is not None and (old.cron, old.timezone) == (schedule.cron, schedule.timezone)
    if old and same_times:  # a deploy script that sends the schedule again must not swallow a tick that is due
        due_at = min(due_at, old.due_at)
    values = {"cron": schedule.cron, "timezone": schedule.timezone, "due_at": due_at, "request": request}
    connection.execute(schedules.insert(), {"calibrator_id": calibrator.id, "model": model or _GENERAL, **values})
    if old and same_times and old.request == request:
        return
    connection.execute(jobs.update().where(_queued_by(calibrator, model)).values(request=request))
    of_model = f" of model {model!r}" if model else ""
    window = f" on {duration_in_words(duration_ms(schedule.window))} of rows" if schedule.window else ""
    when = f"{cron_in_words(schedule.cron)} ({schedule.timezone})"
    text = f"Refits{of_model} run {when}{window}, and promote {schedule.promote.replace('_', ' ')}."
    add_event(connection, calibrator, "schedule", None, text, now, by, model=model)


def delete_schedule(
    connection: sa.Connection, calibrator: StoredCalibrator, model: str | None, now: int, by: Author
) -> None:
    get_schedule(connection, calibrator, now, model)
    remove_schedule(connection, calibrator, model)
    text = f"The schedule of model {model!r} was deleted." if model else "The schedule was deleted."
    add_event(connection, calibrator, "schedule", None, text, now, by, model=model)


def remove_schedule(connection: sa.Connection, calibrator: StoredCalibrator, model: str | None) -> None:
    """Its ticks that have not begun to run go with it."""
    connection.execute(schedules.delete().where(_key(calibrator.id, model)))
    connection.execute(jobs.delete().where(_queued_by(calibrator, model)))


def _queued_by(calibrator: StoredCalibrator, model: str | None) -> sa.ColumnElement[bool]:
    has_own = sa.exists().where(schedules.c.calibrator_id == calibrator.id, schedules.c.model == jobs.c.model)
    return _QUEUED_TICK & (jobs.c.calibrator_id == calibrator.id) & (jobs.c.model == model if model else ~has_own)


def scheduled_windows(connection: sa.Connection, calibrator: StoredCalibrator) -> list[str]:
    requests = connection.scalars(sa.select(schedules.c.request).where(schedules.c.calibrator_id == calibrator.id))
    return [request["window"] or _SHORTEST_DEFAULT_WINDOW for request in requests]


def check_retention(calibrator: StoredCalibrator, windows: list[str], field: str) -> None:
    window = max(windows, key=duration_ms, default=None)
    needed = calibrator.label_delay_ms + (duration_ms(window) if window else 1)
    if calibrator.retention is not None and duration_ms(calibrator.retention) < needed:
        detail = (
            f"A retention of {calibrator.retention} would delete rows that are still needed: it must cover the label "
            f"delay ({calibrator.label_delay}) plus the scheduled window ({window or 'none'})."
        )
        raise BadData("retention_too_short", detail, field)


def any_tick_due(connection: sa.Connection, now: int) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(schedules.c.due_at <= now))))


def queue_due_ticks(connection: sa.Connection, now: int) -> int:
    """Queues a job for some of the ticks that are due, moves their schedules on, and returns how many it moved.

    Both happen in one transaction, so a tick is queued once however many workers look. Ticks that passed while no
    worker ran, or that find the last one still queued, become one job.
    """
    query = sa.select(schedules, calibrators.c.live_version, calibrators.c.live_model, calibrators.c.models)
    query = query.join(calibrators).where(schedules.c.due_at <= now).limit(_TICKS_PER_TRANSACTION)
    # The second lock is the one that a job's foreign key would wait for, were its calibrator being deleted.
    query = query.with_for_update(of=schedules, skip_locked=True)
    due = connection.execute(query.suffix_with("FOR KEY SHARE OF calibrators SKIP LOCKED", dialect="postgresql")).all()
    if not due:
        return 0
    ids = [row.calibrator_id for row in due]
    waiting = sa.select(jobs.c.calibrator_id, jobs.c.model).where(_QUEUED_TICK, jobs.c.calibrator_id.in_(ids))
    queued = {(row.calibrator_id, row.model) for row in connection.execute(waiting)}
    with_own_schedule = defaultdict(set)
    for row in connection.execute(sa.select(schedules).where(schedules.c.calibrator_id.in_(ids))):
        with_own_schedule[row.calibrator_id].add(row.model)
    new_jobs = [
        new_job(row.calibrator_id, model, "schedule", row.request, now, Author("schedule"))
        for row in due
        for model in (
            [row.model] if row.model else {row.live_model, *row.models} - with_own_schedule[row.calibrator_id]
        )
        if (row.calibrator_id, model) not in queued
    ]
    if new_jobs:
        connection.execute(jobs.insert(), new_jobs)
    this_one = (schedules.c.calibrator_id == sa.bindparam("owner")) & (schedules.c.model == sa.bindparam("of_model"))
    moves = [
        {"owner": row.calibrator_id, "of_model": row.model, "due_at": next_tick(row.cron, row.timezone, now)}
        for row in due
    ]
    connection.execute(schedules.update().where(this_one), moves)
    return len(due)


def timings_set_too_late(connection: sa.Connection, now: int) -> list[tuple[str, str]]:
    """Each cron and time zone with a schedule that is due after its next tick, as a clock that ran ahead leaves it.

    A minute's grace keeps a clock that is set back by a few seconds from repeating the tick that has just run.
    """
    timing = (schedules.c.cron, schedules.c.timezone)
    latest = connection.execute(sa.select(*timing, sa.func.max(schedules.c.due_at)).group_by(*timing))
    return [(cron, zone) for cron, zone, due_at in latest if due_at > next_tick(cron, zone, now + MINUTE)]


def bring_forward(connection: sa.Connection, cron: str, timezone: str, now: int) -> None:
    too_late = schedules.c.due_at > next_tick(cron, timezone, now + MINUTE)
    affected = schedules.update().where(schedules.c.cron == cron, schedules.c.timezone == timezone, too_late)
    connection.execute(affected.values(due_at=next_tick(cron, timezone, now)))


def refit_overdue(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> bool:
    """A tick has waited for an hour, or until the next was due; or the last refit failed."""
    found = connection.execute(schedules.select().where(schedules.c.calibrator_id == calibrator.id)).all()
    if not found:
        return False
    ours = jobs.c.calibrator_id == calibrator.id
    queued = dict(connection.execute(sa.select(jobs.c.model, jobs.c.created_at).where(ours, _QUEUED_TICK)).all())
    own_models = {schedule.model for schedule in found}
    for schedule in found:
        its_ticks = [
            time for model, time in queued.items() if (model if model in own_models else _GENERAL) == schedule.model
        ]
        since = min([schedule.due_at, *its_ticks])
        if now > since and now > min(since + HOUR, next_tick(schedule.cron, schedule.timezone, since)):
            return True
    # A job that ended while the clock ran ahead must not pass for the last one ever after.
    finished = sa.select(jobs.c.state).where(ours, jobs.c.finished_at <= now + MINUTE)
    return bool(connection.scalar(finished.order_by(jobs.c.finished_at.desc()).limit(1)) == "failed")
