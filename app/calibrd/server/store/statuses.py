"""Stored statuses: which of them no longer hold, and reading and writing them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from calibrd.clock import iso
from calibrd.server.db.dialects import insert
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.db.tables.events import events
from calibrd.server.db.tables.statuses import statuses
from calibrd.server.schemas.monitoring import Status

_c = statuses.c
_FIELDS = [name for name in Status.model_fields if name in _c]
# Every change that is not to the rows, such as a promotion, a setting or a refit's end, leaves an event.
_NEWEST_EVENT = sa.func.coalesce(
    sa.select(events.c.id)
    .where(events.c.calibrator_id == calibrators.c.id)
    .order_by(events.c.id.desc())
    .limit(1)
    .scalar_subquery(),
    0,
)
_IS_CHANGED = (
    (_c.data_revision != calibrators.c.data_revision)
    | (_c.judged_at > sa.bindparam("now"))  # the clock has been set back
    | (_c.event_id != _NEWEST_EVENT)
)
_DUE = (
    sa.select(calibrators.c.id, _c.judged_at, sa.case((_IS_CHANGED, _c.judged_at), else_=_c.due_at), _c.cost)
    .outerjoin_from(calibrators, statuses)
    .where(_c.calibrator_id.is_(None) | (_c.due_at <= sa.bindparam("now")) | _IS_CHANGED)
)
_STORED = sa.select(statuses).where(_c.calibrator_id == sa.bindparam("owner"))
_UPDATE = statuses.update().where(_c.calibrator_id == sa.bindparam("owner"))
# The weakest lock, which holds off a delete and no other change. One locked calibrator must not stall the rest.
_KEEP_CALIBRATOR = (
    sa.select(calibrators.c.id)
    .where(calibrators.c.id == sa.bindparam("owner"))
    .with_for_update(read=True, key_share=True, skip_locked=True)
)
_EVENT_ID = sa.select(_NEWEST_EVENT).where(calibrators.c.id == sa.bindparam("owner"))


class Due(NamedTuple):
    """A calibrator whose stored status may no longer hold. All but its id are None if it has none."""

    calibrator_id: int
    judged_at: int | None
    held_until: int | None  # the last time at which it is known to have held
    cost: float | None


def due_statuses(connection: sa.Connection, now: int) -> list[Due]:
    return list(map(Due._make, connection.execute(_DUE, {"now": now})))


def fleet_size(connection: sa.Connection) -> int:
    return int(connection.scalars(sa.select(sa.func.count()).select_from(statuses)).one())


def newest_event_of(connection: sa.Connection, calibrator_id: int) -> int:
    return int(connection.scalar(_EVENT_ID, {"owner": calibrator_id}) or 0)


def find_status(connection: sa.Connection, calibrator_id: int) -> sa.Row[Any] | None:
    return connection.execute(_STORED, {"owner": calibrator_id}).first()


def put_status(
    connection: sa.Connection, calibrator_id: int, status: Status, basis: Mapping[str, Any]
) -> dict[str, list[str]] | None:
    """Returns the alarms that were on before, or None if a newer status stands or the calibrator is going.

    `basis` holds the table's other columns. The status stays locked until the commit, but the calibrator does not.
    """
    values = {name: getattr(status, name) for name in _FIELDS} | dict(basis)
    owner = {"owner": calibrator_id}
    if connection.scalar(_KEEP_CALIBRATOR, owner) is None:
        return None
    first = insert(connection, statuses).on_conflict_do_nothing().returning(_c.calibrator_id)
    if connection.scalar(first, {"calibrator_id": calibrator_id, **values}) is not None:
        return {}
    stored = connection.execute(_STORED.with_for_update(), owner).one()
    if stored.data_revision > values["data_revision"] or stored.event_id > values["event_id"]:
        return None
    if values["alarm_since"] and stored.alarm_since:
        values["alarm_since"] = stored.alarm_since
    connection.execute(_UPDATE, owner | values)
    alarms: dict[str, list[str]] = stored.alarms
    return alarms


def list_statuses(
    connection: sa.Connection, now: int, stale: list[Due], *, after: str, state: str | None, limit: int | None
) -> list[dict[str, Any]]:
    """`Status`'s fields, in order of name. All but the `stale` ones have just been found to hold."""
    names = ["name", *_FIELDS, "id"]
    query = sa.select(calibrators.c.name, *_c[*_FIELDS], _c.calibrator_id).join_from(calibrators, statuses)
    query = query.where(calibrators.c.name > after, sa.true() if state is None else _c.state == state)
    rows = connection.execute(query.order_by(calibrators.c.name).limit(limit)).all()
    listed = [dict(zip(names, row, strict=True)) for row in rows]
    current, judged = iso(now), {due.calibrator_id: iso(due.held_until or now) for due in stale}
    for status in listed:
        status["checked_at"] = judged.get(status.pop("id"), current)
    return listed
