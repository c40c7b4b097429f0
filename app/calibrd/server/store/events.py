"""A calibrator's append-only history."""

from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from calibrd.clock import iso
from calibrd.server.db.tables.calibrators import events
from calibrd.server.store.calibrators import StoredCalibrator

EventType = Literal["fit", "promotion", "rollback", "refit", "settings", "schedule", "undo"]


class Event(BaseModel):
    id: int
    time: str = Field(examples=["2027-01-04T09:00:00Z"])
    type: EventType
    version: int | None
    text: str = Field(examples=["Version 3 is live, in place of version 2."])


def add_event(
    connection: sa.Connection, calibrator: StoredCalibrator, kind: EventType, version: int | None, text: str, now: int
) -> None:
    connection.execute(
        events.insert(), {"calibrator_id": calibrator.id, "time": now, "type": kind, "version": version, "text": text}
    )


def list_events(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    *,
    limit: int,
    after: int = 0,
    start: int | None = None,
    end: int | None = None,
    kinds: list[EventType] | None = None,
    newest_first: bool = False,
) -> list[Event]:
    query = sa.select(events).where(events.c.calibrator_id == calibrator.id, events.c.id > after)
    if start is not None:
        query = query.where(events.c.time >= start)
    if end is not None:
        query = query.where(events.c.time < end)
    if kinds:
        query = query.where(events.c.type.in_(kinds))
    rows = connection.execute(query.order_by(events.c.id.desc() if newest_first else events.c.id).limit(limit))
    return [Event(id=row.id, time=iso(row.time), type=row.type, version=row.version, text=row.text) for row in rows]
