"""Stored rows, and their roll-ups."""

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from calibrd.server.db.tables.base import Key, Serial, metadata, owner, required

# A row per id; its prediction or its label may come first. `store/rows/records.py` gives the bytes' layout.
# No foreign key here or on chunks: it would slow every insert, and make a delete one huge transaction.
predictions = Table(
    "predictions",
    metadata,
    Column("calibrator_id", Integer, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("time", BigInteger),  # of the prediction; of the label's arrival while it waits; null once erased
    Column("record", LargeBinary),
    Column("groups", Text),
    Column("model", Text),
    Column("batch", BigInteger),  # the upload that brought the prediction, if one did
    required("label", LargeBinary),
    Column("label_time", BigInteger),  # as the client stated it
    Column("label_batch", BigInteger),
    Column("earlier_labels", LargeBinary),  # what undoing `label_batch` brings back
    Index("ix_predictions_time", "calibrator_id", "time"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Serial, primary_key=True),
    owner(),
    required("created_at", BigInteger),
    Column("idempotency_key", Text),
    Column("digest", Text),
    Column("rows", BigInteger),
    Column("first_time", BigInteger),  # of its rows in the id table; null if they are in chunks
    Column("last_time", BigInteger),
    sa.UniqueConstraint("calibrator_id", "idempotency_key"),
    sqlite_autoincrement=True,
)

# Observations without ids, as columns. A chunk's rows lie within one UTC day.
chunks = Table(
    "chunks",
    metadata,
    Column("id", Serial, primary_key=True),
    required("calibrator_id", Integer),
    Column("batch", BigInteger, nullable=False, index=True),
    required("first_time", BigInteger),
    required("last_time", BigInteger),
    Column("model", Text),
    required("group_values", JSON),
    required("group_codes", LargeBinary),
    required("labels", LargeBinary),
    required("records", LargeBinary),
    Index("ix_chunks_time", "calibrator_id", "first_time", "last_time"),
)

# The last arrival of labels in each hour that had any.
label_deliveries = Table(
    "label_deliveries",
    metadata,
    owner(primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    required("time", BigInteger),
)

rollups = Table(
    "rollups",
    metadata,
    owner(primary_key=True),
    Column("part", Key, primary_key=True),
    Column("span", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    required("data", LargeBinary),
)
