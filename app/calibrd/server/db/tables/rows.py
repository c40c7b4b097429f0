"""Stored rows, and their roll-ups."""

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from calibrd.server.db.tables.base import Key, Serial, metadata, owner, required

# Rows with ids, some to a segment. `store/rows/segments.py` gives the bytes' layout.
# No foreign key on the large tables: it would slow every insert, and make a delete one huge transaction.
segments = Table(
    "segments",
    metadata,
    Column("calibrator_id", Integer, primary_key=True),
    Column("last_row", BigInteger, primary_key=True),  # negative for labels that wait for their predictions
    required("first_time", BigInteger),
    required("last_time", BigInteger),
    required("entries", LargeBinary),
    Column("earlier_labels", LargeBinary),
    required("records", LargeBinary),
    Column("groups", LargeBinary),
    required("ids", LargeBinary),
    Index("ix_segments_time", "calibrator_id", "first_time", "last_time", "last_row"),
)

row_numbers = Table(
    "row_numbers",
    metadata,
    Column("calibrator_id", Integer, primary_key=True),
    Column("id", Key, primary_key=True),
    required("number", BigInteger),
    sqlite_with_rowid=False,
)

# Digests, so that no later write brings an erased id back, and yet the id is not kept.
erased_ids = Table(
    "erased_ids",
    metadata,
    owner(primary_key=True),
    Column("digest", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# Changes of labels that the roll-ups do not hold yet.
relabellings = Table(
    "relabellings",
    metadata,
    Column("calibrator_id", Integer, primary_key=True),
    Column("revision", BigInteger, primary_key=True),  # the calibrator's `data_revision`, which names the write
    Column("position", BigInteger, primary_key=True),  # among that write's
    required("old_entries", LargeBinary),
    required("entries", LargeBinary),
    required("records", LargeBinary),
    Column("groups", LargeBinary),
    sqlite_with_rowid=False,
)

# One row: the time by which rows expire, which does not follow a jump of the clock until that has lasted.
expiry_clock = Table(
    "expiry_clock",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    required("time", BigInteger),
    Column("jumped_to", BigInteger),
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
    Column("first_time", BigInteger),  # of its rows with ids; null if they are in chunks
    Column("last_time", BigInteger),
    Column("headers", JSON),  # which were read as what, if it was a table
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
    Column("clusters", LargeBinary),
    Index("ix_chunks_time", "calibrator_id", "first_time", "last_time"),
)

# The last arrival of labels in each hour that had any, to within a minute.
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
