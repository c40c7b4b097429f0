"""The past as a person reads it: alarms from beginning to end, and events with the routine ones folded."""

from typing import NamedTuple

import sqlalchemy as sa

from calibrd.server.db.tables.calibrators import calibrators, live_periods, versions
from calibrd.server.db.tables.events import events
from calibrd.server.schemas.events import Event
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.events import as_event, newest_event_id

_WENT_LIVE = events.c.outcome == "promoted"
_IS_REFIT = events.c.type == "refit"
# Under a drift the schedule promotes most days, which would bury alarms and people's changes as surely as idle refits.
_IS_ROUTINE = sa.func.coalesce(
    events.c.outcome.in_(["kept", "skipped"])
    | ((events.c.actor == "schedule") & (_WENT_LIVE | (events.c.type == "promotion"))),
    False,
)
_LAST_ENDS = (
    sa.select(events.c.calibrator_id, sa.func.max(events.c.time).label("time"))
    .where(events.c.type == "alarm_off", events.c.time >= sa.bindparam("since"))
    .group_by(events.c.calibrator_id)
    .subquery()
)
_LAST_ENDS_BY_NAME = sa.select(calibrators.c.name, _LAST_ENDS.c.time).join_from(
    _LAST_ENDS, calibrators, calibrators.c.id == _LAST_ENDS.c.calibrator_id
)
_ALARM_EVENTS = sa.select(events).where(
    events.c.type.in_(["alarm_on", "alarm_off"]), events.c.calibrator_id == sa.bindparam("owner")
)


class Alarm(NamedTuple):
    """One model's alarm. `end` and `ending` are None while it is on."""

    model: str | None
    start: int
    cause: str
    end: int | None = None
    ending: str | None = None


class RoutineRefits(NamedTuple):
    """A run of refits that changed nothing, or that the schedule promoted."""

    refits: int
    promoted: int
    since: int
    newest: Event
    newest_promoted: Event | None
    last_id: int


class EventPage(NamedTuple):
    entries: list[Event | RoutineRefits]  # newest first
    next_before: int | None  # the `before` of the next page, if there is one


def last_alarm_ends(connection: sa.Connection, since: int) -> dict[str, int]:
    """By name, when an alarm last ended, for the calibrators where one has since that time."""
    return dict(connection.execute(_LAST_ENDS_BY_NAME, {"since": since}).all())


def list_alarms(connection: sa.Connection, calibrator: StoredCalibrator) -> list[Alarm]:
    """Those that are on, and then the others, each newest first."""
    on: dict[str | None, Alarm] = {}
    over = []
    for event in sorted(connection.execute(_ALARM_EVENTS, {"owner": calibrator.id}), key=lambda event: event.id):
        if event.type == "alarm_on":
            on[event.model] = Alarm(event.model, event.time, event.text)
        elif alarm := on.pop(event.model, None):
            over.append(alarm._replace(end=event.time, ending=event.text))
    return [*over, *on.values()][::-1]


def page_of_events(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    *,
    limit: int,
    before: int | None,
    end: int | None,
    fold: bool,
) -> EventPage:
    """Events with an id under `before` and a time under `end`. Folded ones do not count towards the `limit`."""
    ours = (events.c.calibrator_id == calibrator.id) & (sa.true() if end is None else events.c.time < end)
    upper = before or newest_event_id(connection) + 1
    query = sa.select(events).where(ours, events.c.id < upper, ~_IS_ROUTINE if fold else sa.true())
    rows = connection.execute(query.order_by(events.c.id.desc()).limit(limit + 1)).all()
    entries: list[Event | RoutineRefits] = []
    for row in rows[:limit]:
        entries += [*_routine_between(connection, ours, row.id, upper), as_event(row)]
        upper = row.id
    if len(rows) > limit:
        return EventPage(entries, upper)
    return EventPage([*entries, *_routine_between(connection, ours, 0, upper)], None)


def _routine_between(
    connection: sa.Connection, ours: sa.ColumnElement[bool], lower: int, upper: int
) -> list[RoutineRefits]:
    summary = sa.select(
        sa.func.count().filter(_IS_REFIT),
        sa.func.count().filter(_WENT_LIVE),
        sa.func.min(events.c.time),
        sa.func.max(events.c.id).filter(_IS_REFIT),
        sa.func.max(events.c.id).filter(_WENT_LIVE),
        sa.func.max(events.c.id),
    ).where(ours, events.c.id > lower, events.c.id < upper)
    refits, promoted, since, newest, newest_promoted, last_id = connection.execute(summary).one()
    if not refits:
        return []
    rows = connection.execute(events.select().where(events.c.id.in_([newest, newest_promoted or newest])))
    found = {row.id: as_event(row) for row in rows}
    return [RoutineRefits(refits, promoted, since, found[newest], found.get(newest_promoted), last_id)]


def predecessor(connection: sa.Connection, calibrator: StoredCalibrator, number: int, model: str | None) -> int | None:
    """The version of the same model that was live before this one last went live."""
    periods = sa.select(live_periods.c.id).where(live_periods.c.calibrator_id == calibrator.id)
    its_last = periods.where(live_periods.c.version == number).order_by(live_periods.c.id.desc()).limit(1)
    its_version = (versions.c.calibrator_id == calibrator.id) & (versions.c.number == live_periods.c.version)
    earlier = periods.with_only_columns(live_periods.c.version).join(versions, its_version)
    earlier = earlier.where(
        live_periods.c.id < (connection.scalar(its_last) or 0), versions.c.number != number, versions.c.model == model
    )
    found: int | None = connection.scalar(earlier.order_by(live_periods.c.id.desc()).limit(1))
    return found
