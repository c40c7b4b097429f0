"""The history of every calibrator, and what the webhook has yet to deliver of it."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from calibrd.server.db.tables.base import Key, Serial, metadata, required

# No foreign key, since events outlive their calibrator.
events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    required("calibrator_id", Integer),
    required("name", Key),
    required("time", BigInteger),
    required("type", Text),
    Column("version", Integer),
    Column("model", Text),
    Column("outcome", Text),
    required("text", Text),
    Column("actor", Text),
    Column("reason", Text),
    Index("ix_events_by_calibrator", "calibrator_id", "id"),
    Index("ix_events_by_type", "type", "calibrator_id", "time"),
    Index("ix_events_by_name", "name", "id"),
)

# Positions in the feed: "newest" is the last id given out, and "webhook" the last that the webhook has queued.
event_cursors = Table(
    "event_cursors",
    metadata,
    Column("name", Key, primary_key=True),
    required("event_id", BigInteger),
)

webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    Column("event_id", BigInteger, primary_key=True, autoincrement=False),
    required("attempts", Integer),
    required("due_at", BigInteger),
)
