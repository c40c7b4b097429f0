"""The append-only history of every calibrator."""

from typing import Any

import sqlalchemy as sa

from calibrd.clock import iso
from calibrd.server.db.tables.events import event_cursors, events
from calibrd.server.schemas.events import NOBODY, Author, Event, EventType
from calibrd.server.store.calibrators import StoredCalibrator

_NEWEST = event_cursors.c.name == "newest"
_NEWEST_ID = sa.select(event_cursors.c.event_id).where(_NEWEST)
_NEXT_ID = (
    event_cursors.update()
    .where(_NEWEST)
    .values(event_id=event_cursors.c.event_id + 1)
    .returning(event_cursors.c.event_id)
)


def add_event(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    kind: EventType,
    version: int | None,
    text: str,
    now: int,
    by: Author = NOBODY,
    *,
    model: str | None = None,
    outcome: str | None = None,
) -> None:
    """Call it late in a short transaction, and lock no other calibrator afterwards.

    Ids come from a counter whose row stays locked until the commit. A sequence would let a higher id commit first, and
    a reader who had paged past it would never see the lower one.
    """
    event = {"id": connection.scalar(_NEXT_ID), "calibrator_id": calibrator.id, "name": calibrator.name, "time": now}
    event |= {"type": kind, "version": version, "model": model, "outcome": outcome, "text": text, **by._asdict()}
    connection.execute(events.insert(), event)


def newest_event_id(connection: sa.Connection) -> int:
    """Every event up to this one has been committed."""
    return int(connection.scalars(_NEWEST_ID).one())


def list_events(
    connection: sa.Connection,
    calibrator: StoredCalibrator | None = None,
    *,
    limit: int | None,
    name: str | None = None,
    after: int = 0,
    start: int | None = None,
    end: int | None = None,
    kinds: list[EventType] | None = None,
    newest_first: bool = False,
) -> list[Event]:
    """A `name` also finds the events of deleted calibrators that bore it."""
    query = sa.select(events).where(events.c.id > after)
    if calibrator is not None:
        query = query.where(events.c.calibrator_id == calibrator.id)
    if name is not None:
        query = query.where(events.c.name == name)
    if start is not None:
        query = query.where(events.c.time >= start)
    if end is not None:
        query = query.where(events.c.time < end)
    if kinds:
        query = query.where(events.c.type.in_(kinds))
    rows = connection.execute(query.order_by(events.c.id.desc() if newest_first else events.c.id).limit(limit))
    return [as_event(row) for row in rows]


def as_event(row: sa.Row[Any]) -> Event:
    return Event(**{**row._mapping, "time": iso(row.time)})
