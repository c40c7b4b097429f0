"""The events that the webhook has yet to deliver.

They go out in order, one at a time. An event that fails a whole round of attempts steps back behind the others, so
that one which the receiver will never take cannot hold them up for long.
"""

from typing import Any

import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.server.db.dialects import insert
from calibrd.server.db.tables.events import event_cursors, events, webhook_deliveries
from calibrd.server.schemas.events import Event
from calibrd.server.store.events import as_event, newest_event_id

_PAUSES_MS = (1000, 2000, 4000, 8000, 8000)  # after each attempt of a round
_LEASE_MS = 15_000  # longer than an attempt; if its sender dies, the event is sent again after this
_GIVE_UP_AFTER_MS = 3 * DAY

_WORTH_TELLING = events.c.type.in_(("alarm_on", "alarm_off", "promotion", "rollback")) | (events.c.outcome == "failed")
_CURSOR = event_cursors.c.name == "webhook"
_QUEUED_THROUGH = sa.select(event_cursors.c.event_id).where(_CURSOR)
_FIRST_IN_LINE = (
    webhook_deliveries.select()
    .order_by(webhook_deliveries.c.attempts // len(_PAUSES_MS), webhook_deliveries.c.event_id)
    .limit(1)
)


def begin_following(connection: sa.Connection) -> None:
    """A webhook that is set for the first time gets no history."""
    cursor = insert(connection, event_cursors).values(name="webhook", event_id=newest_event_id(connection))
    connection.execute(cursor.on_conflict_do_nothing())


def has_work(connection: sa.Connection, now: int) -> bool:
    return connection.scalar(_QUEUED_THROUGH) != newest_event_id(connection) or _due(connection, now) is not None


def claim(connection: sa.Connection, now: int) -> Event | None:
    """Queues the new events, and leases the first in line if it is due. The cursor's lock makes senders take turns."""
    queued_through = connection.scalars(_QUEUED_THROUGH.with_for_update()).one()
    newest = newest_event_id(connection)
    new = sa.select(events.c.id, sa.literal(0), sa.literal(0)).where(
        events.c.id.between(queued_through + 1, newest), _WORTH_TELLING, events.c.time > now - _GIVE_UP_AFTER_MS
    )
    connection.execute(webhook_deliveries.insert().from_select(["event_id", "attempts", "due_at"], new))
    connection.execute(event_cursors.update().where(_CURSOR).values(event_id=newest))
    delivery = _due(connection, now)
    if delivery is None:
        return None
    connection.execute(webhook_deliveries.update().where(_of(delivery.event_id)).values(due_at=now + _LEASE_MS))
    return as_event(connection.execute(events.select().where(events.c.id == delivery.event_id)).one())


def _due(connection: sa.Connection, now: int) -> sa.Row[Any] | None:
    """A time further ahead than any lease came from a clock that was wrong, and is not waited for."""
    first = connection.execute(_FIRST_IN_LINE).first()
    return None if first is None or now < first.due_at <= now + 2 * _LEASE_MS else first


def postpone(connection: sa.Connection, event_id: int, now: int) -> bool:
    """After a failed attempt. False if the event is not to be tried again."""
    query = sa.select(webhook_deliveries.c.attempts, events.c.time).where(_of(event_id))
    delivery = connection.execute(query.join(events, events.c.id == webhook_deliveries.c.event_id)).first()
    if delivery is None or (delivery.attempts >= len(_PAUSES_MS) and now - delivery.time > _GIVE_UP_AFTER_MS):
        forget(connection, event_id)
        return False
    due_at = now + _PAUSES_MS[delivery.attempts % len(_PAUSES_MS)]
    connection.execute(
        webhook_deliveries.update().where(_of(event_id)).values(attempts=delivery.attempts + 1, due_at=due_at)
    )
    return True


def forget(connection: sa.Connection, event_id: int) -> None:
    connection.execute(webhook_deliveries.delete().where(_of(event_id)))


def _of(event_id: int) -> sa.ColumnElement[bool]:
    return webhook_deliveries.c.event_id == event_id
